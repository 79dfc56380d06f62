//! Measuring and naming while the API server is down, or refuses the agent.

use anyhow::Result;
use pipe_tests::cluster::{PATIENCE, retry};
use pipe_tests::wait_until;

use crate::made_up_node::{MadeUpNode, pod, pod_of};
use crate::naming::{CPU, named, trickle};

#[test]
fn the_watch_recovers_from_a_restart_and_drops_the_pods_that_went() -> Result<()> {
    MadeUpNode::with(|mut node| {
        let (_, cart) = node.run(pod_of("cart"))?;
        // Its cgroups are made again once the pod has gone. Only a stale copy could name those.
        let (gone_uid, gone_id) = node
            .run(pod("gone"))
            .map(|(pod, app)| (pod.uid, app.id.clone()))?;
        let (agent, _load) = (node.serve()?, trickle(&cart.cgroup));
        named(&agent, "cart-5d8f-x1", "app");

        node.plane.stop_api_server();
        wait_until("a warning", || {
            agent.process.stderr().contains("cannot watch")
        });
        let labels = [("workload", "cart"), ("container", "app")];
        let before = agent.scrape().sum(CPU, &labels);
        assert!(agent.fresh_scrape().sum(CPU, &labels) > before);
        assert_eq!(agent.get("/readyz").0, 200);

        node.plane.start_api_server_on(6443)?;
        let unseen = "--server=https://10.96.0.1:6443";
        (node.plane).kubectl(&[unseen, "delete", "-n=shop", "pod/gone", "--force"])?;
        node.plane.start_api_server()?;
        let (_, new) = node.run(pod("new"))?;
        let _new_load = trickle(&new.cgroup);
        named(&agent, "new", "app");

        let leftover = node
            .kubelet
            .pod_with_uid("gone", &gone_uid)
            .cgroup
            .child(gone_id);
        let _leftover_load = trickle(&leftover);
        let scrape = agent.fresh_scrape();
        assert!(scrape.select(CPU, &[("pod", "gone")]).is_empty());
        Ok(())
    })
}

#[test]
fn a_forbidden_agent_names_from_the_logs_and_backs_off_until_it_is_allowed() -> Result<()> {
    MadeUpNode::with(|node| {
        let mut binding = node.plane.get(&["clusterrolebinding/pipe"])?;
        binding["metadata"] = serde_json::json!({"name": "pipe"});
        node.plane.kubectl(&["delete", "clusterrolebinding/pipe"])?;
        let (cart, app) = node.run(pod_of("cart"))?;
        app.publish_name();

        let (agent, _load) = (node.serve()?, trickle(&app.cgroup));
        let scrape = named(&agent, &cart.name, "app");
        assert!(scrape.select(CPU, &[("workload", "cart")]).is_empty());
        let pauses = retry(PATIENCE, || {
            let log = agent.process.stderr();
            let refusals = log.lines().filter(|line| line.contains("forbidden"));
            let pauses: Vec<_> = refusals
                .filter_map(|line| humantime::parse_duration(line.rsplit_once("is in ")?.1).ok())
                .collect();
            anyhow::ensure!(pauses.len() >= 3, "{log}");
            Ok(pauses)
        })?;
        assert!(pauses[2] > pauses[0], "{pauses:?}");

        node.plane.apply(&[binding])?;
        agent.scrape_when("the workload's name", |scrape| {
            scrape.sum(CPU, &[("workload", "cart")]) > 0.0
        });
        Ok(())
    })
}
