//! The webhook: its bounds, its certificate, and a cluster in which it is the only way.

mod full {
    use std::time::Duration;

    use anyhow::Result;
    use pipe_tests::cluster::ControlPlane;
    use rustix::process::Signal;

    use super::super::world::World;
    use super::super::*;
    use crate::fleet::made_up_fleet::deployment;

    fn in_shop(kind: &str, spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "shop", "name": "own"}, "spec": spec})
    }

    #[test]
    fn it_never_gets_a_pod_refused_and_outlasts_its_certificate_and_its_leader() -> Result<()> {
        MadeUpFleet::with(|fleet| {
            let (mut world, installation) = (World::new(fleet, 2)?, Installation::new(fleet)?);
            enrol(fleet, "shop")?;
            let mut lean = deployment("shop", "lean", 2, 0.5, 0.8);
            fleet.run(std::slice::from_ref(&lean))?;
            world.advance(Duration::from_hours(5), steady)?;
            let mut leader = Controller::start(&mut installation.command(&world, &[SHORT_WINDOW]))?;
            leader.pass(world.now)?;
            let mut follower =
                installation.start(&world, &[SHORT_WINDOW, "--certificate-lifetime=8s"])?;
            expect_next_pod(fleet, "lean", 920)?;
            std::thread::sleep(Duration::from_secs(10));
            expect_next_pod(fleet, "lean", 920)?;
            assert!(
                follower
                    .get("/metrics")?
                    .contains("pipe_controller_leader 0")
            );
            leader.process.signal(Signal::TERM);

            let range = json!({"type": "Container", "max": {"cpu": "800m"}});
            fleet
                .plane
                .apply(&[in_shop("LimitRange", json!({"limits": [range]}))])?;
            expect_next_pod(fleet, "lean", 800)?;
            fleet
                .plane
                .kubectl(&["delete", "-n=shop", "limitrange/own"])?;
            expect_next_pod(fleet, "lean", 920)?;

            // The quota holds five pods as their template has them, but not beside two raised ones.
            fleet.plane.apply(&[in_shop(
                "ResourceQuota",
                json!({"hard": {"requests.cpu": "2500m"}}),
            )])?;
            expect_next_pod(fleet, "lean", 500)?;
            lean["spec"]["replicas"] = json!(5);
            fleet.plane.apply(std::slice::from_ref(&lean))?;
            assert!(
                follower
                    .pass(world.now)?
                    .contains("ResourceQuota own has no CPU left")
            );
            assert!(requests(fleet, "shop", "lean")?.iter().all(|&it| it == 500));
            Ok(())
        })
    }

    #[test]
    fn where_no_pod_can_be_resized_a_new_one_has_the_trial() -> Result<()> {
        let plane = ControlPlane::start_with(&["--feature-gates=InPlacePodVerticalScaling=false"])?;
        MadeUpFleet::on(plane, |fleet| {
            let (mut world, installation) = (World::new(fleet, 2)?, Installation::new(fleet)?);
            enrol(fleet, "shop")?;
            let mut fat = deployment("shop", "fat", 2, 1.0, 0.5);
            fleet.run(&[fat.clone(), deployment("shop", "lean", 1, 0.5, 0.8)])?;
            world.advance(Duration::from_hours(5), steady)?;
            let mut controller = installation.start(&world, &[SHORT_WINDOW])?;
            controller.pass(world.now)?;
            expect_next_pod(fleet, "lean", 920)?;
            assert_eq!(requests(fleet, "shop", "lean")?, [500]);

            fat["spec"]["replicas"] = json!(4);
            fleet.run(&[fat])?;
            assert_eq!(requests(fleet, "shop", "fat")?, [575, 1000, 1000, 1000]);
            for _ in 0..3 {
                world.advance(HALF_AN_HOUR, steady)?;
                controller.pass(world.now)?;
            }
            expect_next_pod(fleet, "fat", 575)?;
            assert_eq!(
                controller
                    .process
                    .stderr()
                    .matches("only new pods are set")
                    .count(),
                1
            );
            Ok(())
        })
    }
}
