use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    #[test]
    fn a_plan_keeps_every_rule(
        bases in prop::collection::vec(0.0..60.0, 2..12),
        pods in prop::collection::vec((0..6u8, 0..12usize, 0.0..2.0, 0..3000i64, 0..5), 0..60),
        budgets in prop::collection::vec((0..6u8, 0..3u32), 0..5),
        max_moves in 0..12usize,
        max_moves_per_node in 1..4usize,
    ) {
        let mut world = World::new(&bases);
        for (workload, node, cores, request, luck) in pods {
            let node = node % bases.len();
            if world.nodes.nodes[&format!("n{node}")].utilization + 10.0 * cores <= 100.0 {
                world.add(&workload.to_string(), node, cores, request);
                let restrictions = &mut world.cluster.pods.last_mut().unwrap().restrictions;
                restrictions.extend((luck == 0).then_some(Restriction::OptedOut));
            }
        }
        for &(workload, allowed) in &budgets {
            world.budget(&workload.to_string(), allowed);
        }
        let plan = world.plan(Policy { max_moves, max_moves_per_node, ..POLICY });

        prop_assert!(plan.moves.len() <= max_moves);
        prop_assert!(plan.predicted_width_points <= plan.width_points + 1e-9);
        prop_assert!(review(&plan, &world.cluster, &world.history, NOW).is_ok());
        let mut busy: HashMap<_, _> = plan.nodes.iter().map(|n| (&n.name, n.utilization)).collect();
        let mut evicted = HashSet::new();
        for step in &plan.moves {
            let pod = world.cluster.pods.iter().find(|pod| pod.name == step.pod).unwrap();
            prop_assert!(evicted.insert(&step.pod) && pod.restrictions.is_empty());
            let from_its_node = plan.moves.iter().filter(|other| other.from == step.from);
            prop_assert!(from_its_node.count() <= max_moves_per_node);

            let siblings = plan.moves.iter().filter(|other| other.workload == step.workload);
            let covering = budgets.iter().filter(|(app, _)| app.to_string() == step.workload.name);
            match covering.collect::<Vec<_>>()[..] {
                [] => {}
                [&(_, allowed)] => prop_assert!(siblings.count() <= allowed as usize),
                _ => prop_assert!(false, "it has two budgets"),
            }

            let ends_there = |pod: &&Pod| {
                pod.node.as_ref() == Some(&step.to)
                    || plan.moves.iter().any(|other| other.pod == pod.name && other.to == step.to)
            };
            let there = world.cluster.pods.iter().filter(ends_there);
            prop_assert!(there.map(|pod| pod.requests.cores()).sum::<f64>() <= 10.0 + 1e-9);

            let source = busy[&step.from];
            *busy.get_mut(&step.from).unwrap() -= 10.0 * step.used_cores;
            *busy.get_mut(&step.to).unwrap() += 10.0 * step.used_cores;
            prop_assert!(busy[&step.to] < source && busy[&step.to] <= 76.4);
        }
    }
}
