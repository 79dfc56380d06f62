//! `fleet`, `advise` and `rebalance` give the same figures from every kind of server.

mod full {
    use std::time::Duration;

    use anyhow::Result;
    use pipe_tests::assert_within;
    use pipe_tests::cluster::{Flavor, Prometheus, PrometheusSetup};
    use serde_json::{Value, json};

    use crate::dashboards::each;
    use crate::fleet::history::History;
    use crate::fleet::made_up_fleet::{MadeUpFleet, deployment};
    use crate::fleet::{advise, json_of, kubectl_pipe, number, safety, width};

    /// Every number must be within 2%, and everything else the same. Lists are matched by name.
    fn assert_agree(at: &str, found: &Value, expected: &Value) {
        match expected {
            Value::Number(_) if (number(found) - number(expected)).abs() < 1e-6 => {}
            // It is the small difference of two utilizations, each of which is held to 2%.
            Value::Number(_) if at.ends_with("predicted_width_points") => {
                assert!(
                    (number(found) - number(expected)).abs() < 0.5,
                    "{at}: {found}"
                );
            }
            // A line's intercept near zero, which counts only as a part of a request of over a core.
            Value::Number(_) if at.ends_with("idle_cores") => {
                assert!(
                    (number(found) - number(expected)).abs() < 0.02,
                    "{at}: {found}"
                );
            }
            Value::Number(_) => assert_within(0.02, at, number(found), number(expected)),
            Value::Object(fields) => {
                // Of replicas that use the same, a plan may take any.
                let is_compared = |name: &str| !["notes", "pod", "pod_uid"].contains(&name);
                for (name, value) in fields.iter().filter(|(name, _)| is_compared(name)) {
                    assert_agree(&format!("{at}.{name}"), &found[name], value);
                }
            }
            Value::Array(list) if list.iter().all(Value::is_object) => {
                let name = |it: &Value| json!([it["name"], it["workload"], it["container"]]);
                assert_eq!(each(found).count(), list.len(), "{at}");
                for value in list {
                    let same = each(found).find(|it| name(it) == name(value));
                    assert_agree(&format!("{at}{}", name(value)), same.expect(at), value);
                }
            }
            _ => assert_eq!(found, expected, "{at}"),
        }
    }

    fn compare(
        fleet: &MadeUpFleet,
        history: impl Fn(Flavor) -> Result<History>,
        arguments: &[&str],
    ) -> Result<()> {
        let (network, mut expected) = (fleet.plane.network(), None);
        for flavor in [
            Flavor::Prometheus2,
            Flavor::Prometheus3,
            Flavor::VictoriaMetrics,
        ] {
            let setup = PrometheusSetup {
                flavor,
                ..history(flavor)?.setup()
            };
            let server = Prometheus::start(network, setup)?;
            let mut command = kubectl_pipe(network, arguments);
            command.env("KUBECONFIG", fleet.plane.kubeconfig());
            command.current_dir(fleet.plane.dir());
            let mut found = json_of(command.args(["--prometheus", server.url()]))?;
            found["created_at"].take();
            let expected = expected.get_or_insert_with(|| found.clone());
            assert_agree(&format!("{flavor:?} {arguments:?}"), &found, expected);
        }
        Ok(())
    }

    #[test]
    fn on_the_width_and_on_a_plan() -> Result<()> {
        MadeUpFleet::with(|fleet| {
            for history in [width::unusual_nodes, || width::fifty_nodes().0] {
                compare(fleet, |_| Ok(history()), &["fleet"])?;
            }
            fleet.add_nodes("all", &["hot"])?;
            let apps = [("web", 4, 1.5), ("newcomer", 2, 1.0)];
            fleet
                .run(&apps.map(|(app, pods, uses)| deployment("default", app, pods, 0.1, uses)))?;
            fleet.add_nodes("all", &["cool"])?;
            compare(fleet, |_| fleet.history(|_| 6.0), &["rebalance"])
        })
    }

    #[test]
    fn on_advice_from_the_same_recorded_series() -> Result<()> {
        MadeUpFleet::with(|fleet| {
            advise::create_workloads(&fleet.plane)?;
            let peaks = "namespace,workload,peak_rps\nshop,api,1000\n";
            std::fs::write(fleet.plane.dir().join("peaks.csv"), peaks)?;
            let mut history = History::of(Duration::from_hours(48), 120);
            advise::add_history(&mut history);
            let history = history.with_workload_rules(fleet.plane.network(), Flavor::default())?;
            let arguments = ["advise", "--window=2d", "--peak-rps-file=peaks.csv"];
            compare(fleet, |_| Ok(history.clone()), &arguments)
        })
    }

    /// This use does not jump from sample to sample. The rules of VictoriaMetrics smooth such use
    /// more, since its `rate` takes in one sample more.
    #[test]
    fn on_advice_from_their_own_rules() -> Result<()> {
        MadeUpFleet::with(|fleet| {
            let (network, workloads) = (fleet.plane.network(), safety::populate(fleet)?);
            let history = |flavor| {
                let mut history = History::of(Duration::from_hours(48), 120);
                safety::add_history(&mut history, &workloads);
                history.with_workload_rules(network, flavor)
            };
            compare(fleet, history, &["advise", "--window=2d"])
        })
    }
}
