//! A controller that is killed after each of its writes ends where an undisturbed one would.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use pipe_tests::Stub;

use super::world::World;
use super::*;
use crate::fleet::made_up_fleet::deployment;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

#[derive(Default)]
struct Writes {
    /// From a write on, the process is cut off.
    is_cut: bool,
    made: Vec<String>,
}

#[test]
fn killed_after_every_write_it_loses_nothing_and_does_nothing_twice() -> Result<()> {
    MadeUpFleet::with(|fleet| {
        let (mut world, installation) = (World::new(fleet, 2)?, Installation::new(fleet)?);
        enrol(fleet, "shop")?;
        fleet.run(&[
            deployment("shop", "fat", 2, 1.0, 0.5),
            deployment("shop", "lean", 1, 0.5, 0.8),
            deployment("shop", "touchy", 2, 2.0, 0.5),
        ])?;
        world.advance(Duration::from_hours(5), steady)?;

        let writes = Arc::new(Mutex::new(Writes::default()));
        let (api, seen) = (fleet.api.clone(), writes.clone());
        let gateway = Stub::start(move |request| {
            let mut writes = seen.lock().unwrap();
            if writes.is_cut {
                return (400, String::new());
            }
            let kind = request.header("content-type").unwrap_or("application/json");
            let (status, body) = api
                .send_as(kind, &request.method, &request.target, &request.body)
                .unwrap();
            if request.method != "GET" && status < 300 && !request.target.starts_with(LEASE) {
                writes.is_cut = true;
                writes.made.push(request.target.clone());
            }
            (status, body)
        });
        let kubeconfig = fleet.plane.dir().join("gateway");
        std::fs::write(&kubeconfig, gateway.kubeconfig())?;

        for _ in 0..3 {
            loop {
                let mut command = installation.command(&world, &[SHORT_WINDOW]);
                Controller::start(command.env("KUBECONFIG", &kubeconfig))?.try_pass(world.now)?;
                // As if it had expired.
                (fleet.api).change("DELETE", &format!("{LEASE}/pipe-control"), json!({}))?;
                let mut writes = writes.lock().unwrap();
                assert!(
                    writes.made.len() < 50,
                    "it does not end: {:#?}",
                    writes.made
                );
                if !std::mem::take(&mut writes.is_cut) {
                    break;
                }
            }
            world.advance(HALF_AN_HOUR, steady)?;
        }

        for (workload, expected, reasons) in [
            (
                "fat",
                &[575; 2][..],
                &["RequestsLowered", "RequestsOnTrial"][..],
            ),
            ("lean", &[920], &["RequestsRaised"]),
            ("touchy", &[2000; 2], &["RequestsOnTrial", "RequestsUndone"]),
        ] {
            assert_eq!(requests(fleet, "shop", workload)?, expected);
            let events = events(fleet, workload)?;
            assert_eq!(
                Vec::from_iter(events.iter().filter_map(|it| it.split(':').next())),
                reasons
            );
        }
        let made = &writes.lock().unwrap().made;
        assert_eq!(
            made.iter().filter(|it| it.contains("/resize")).count(),
            5,
            "{made:#?}"
        );
        Ok(())
    })
}
