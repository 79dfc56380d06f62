//! A week of 60 nodes whose requests are wrong by up to five times, with the controller and without.

mod load;
mod score;

use std::time::Duration;

use anyhow::{Result, ensure};
use pipe_tests::Background;

use self::load::Load;
use self::score::Score;
use super::world::World;
use super::*;

const NODES: usize = 60;
const HOURS: u64 = 7 * 24;
/// The share of the workloads that lose a pod each hour.
const CHURN: f64 = 0.15;

mod full {
    #[test]
    fn requests_stay_right_and_the_pool_level() -> anyhow::Result<()> {
        let seed = std::env::var("PIPE_TEST_SEED").map_or(Ok(1000), |seed| seed.parse())?;
        let with = super::run(seed, true)?;
        println!("measured, seed {seed}, with the controller: {with}");
        let without = super::run(seed, false)?;
        println!("measured, seed {seed}, without it: {without}");
        with.check()
    }
}

fn run(seed: u64, has_controller: bool) -> Result<Score> {
    MadeUpFleet::with(|fleet| {
        let (mut world, installation) = (World::new(fleet, NODES)?, Installation::new(fleet)?);
        let load = Load::create(fleet, seed, NODES)?;
        let line = r#"{.type} {.object.metadata.labels.app} {.object.metadata.uid} {.object.status.phase}{"\n"}"#;
        let watch = Background::spawn(
            (fleet.plane.command("kubectl"))
                .args(["get", "pods", "-A", "--watch", "--output-watch-events"])
                .arg(format!("--output=jsonpath={line}")),
        );
        let arguments = ["--interval=1h", "--rebalance", "--max-width=10"];
        let controller = has_controller.then(|| installation.start(&world, &arguments));
        let mut controller = controller.transpose()?;

        let (mut score, mut random) = (
            Score::new(world.now, &world.nodes),
            fastrand::Rng::with_seed(seed),
        );
        let mut replicas = Vec::new();
        for hour in 1..=HOURS {
            let mut behave = |now: &[Replica], time| {
                let behaviours = load.behave(now, time);
                score.add_scrape(now, &behaviours, time);
                if replicas.is_empty() {
                    replicas = now.to_vec();
                }
                behaviours
            };
            match &mut controller {
                Some(controller) => {
                    world.advance(Duration::from_hours(1), behave)?;
                    score.add_pass(&controller.pass(world.now)?, world.now);
                }
                // Nothing would read Prometheus.
                None => world.advance_unseen(Duration::from_hours(1), &mut behave)?,
            }
            if hour > 48 && hour % 24 == 0 {
                println!("after day {}: {score}", hour / 24);
            }
            churn(fleet, std::mem::take(&mut replicas), &mut random)?;
        }
        score.most_unavailable = score::most_unavailable(&watch.stdout());
        Ok(score)
    })
}

/// Deletes one pod each of some workloads, and waits for their replacements.
fn churn(
    fleet: &MadeUpFleet,
    mut replicas: Vec<Replica>,
    random: &mut fastrand::Rng,
) -> Result<()> {
    random.shuffle(&mut replicas);
    replicas.sort_by(|a, b| a.workload.cmp(&b.workload));
    replicas.dedup_by(|a, b| a.workload == b.workload);
    replicas.retain(|_| random.f64() < CHURN);
    let mut waited_for = Vec::new();
    for Replica {
        namespace,
        workload,
        pod,
        ..
    } in replicas
    {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let running =
            format!("{pods}?labelSelector=app={workload}&fieldSelector=status.phase=Running");
        let count = fleet.api.list(&running)?.len();
        // The last pass may have evicted it.
        fleet.api.send("DELETE", &format!("{pods}/{pod}"), "{}")?;
        waited_for.push((running, count));
    }
    waited_for.iter().try_for_each(|(running, count)| {
        retry(PATIENCE, || {
            ensure!(
                fleet.api.list(running)?.len() == *count,
                "a pod is missing in {running}"
            );
            Ok(())
        })
    })
}
