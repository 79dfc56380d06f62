//! How far apart a pool's nodes are in utilization, and how many nodes its work needs.

use std::collections::HashMap;

use serde::Serialize;

use super::usage::PoolUsage;

/// The spread of the nodes' utilization, in percent. Its width is p95 − p5.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Band {
    pub width_points: f64,
    pub p5: f64,
    pub p50: f64,
    pub p95: f64,
}

impl Band {
    /// The band of `count` nodes. `at_rank` gives their utilization in order, the coolest at 0.
    /// It interpolates as PromQL's `quantile` does, so that the recording rule agrees.
    pub fn of_ranked(count: usize, at_rank: impl Fn(usize) -> f64) -> Self {
        let Some(last) = count.checked_sub(1) else {
            return Self::default();
        };
        let [p5, p50, p95] = [0.05, 0.5, 0.95].map(|quantile| {
            let rank = quantile * last as f64;
            let (below, above) = (at_rank(rank as usize), at_rank(rank.ceil() as usize));
            below + (above - below) * rank.fract()
        });
        Self {
            width_points: p95 - p5,
            p5,
            p50,
            p95,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Fleet {
    #[serde(flatten)]
    pub band: Band,
    pub target_utilization: f64,
    pub cores: f64,
    pub used_cores: f64,
    /// `None` if no node's requests are known.
    pub requested_cores: Option<f64>,
    /// How many could go if the rest ran at the target.
    pub nodes_freed: usize,
    /// How many of those could go while the rest still hold today's requests.
    pub nodes_freed_at_present_requests: Option<usize>,
    /// Hottest first.
    pub nodes: Vec<FleetNode>,
    pub nodes_without_data: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct FleetNode {
    pub name: String,
    pub utilization: f64,
    /// The shared ones. The other figures are of these alone too.
    pub cores: f64,
    pub exclusive_cores: f64,
    pub used_cores: f64,
    pub requested_cores: Option<f64>,
}

pub fn fleet(usage: PoolUsage, requests: &HashMap<String, f64>, target: f64) -> Fleet {
    let mut nodes: Vec<_> = (usage.nodes.into_iter())
        .map(|(name, node)| FleetNode {
            utilization: node.utilization,
            cores: node.shared_cores(),
            exclusive_cores: node.exclusive_cores,
            used_cores: node.shared_cores() * node.utilization / 100.0,
            requested_cores: (requests.get(&name)).map(|all| all - node.exclusive_cores),
            name,
        })
        .collect();
    nodes.sort_by(|a, b| b.utilization.total_cmp(&a.utilization));

    let used_cores: f64 = nodes.iter().map(|node| node.used_cores).sum();
    let requested = nodes.iter().filter_map(|node| node.requested_cores);
    let requested_cores = requested.reduce(|sum, cores| sum + cores);
    let needed = used_cores * 100.0 / target;
    Fleet {
        band: Band::of_ranked(nodes.len(), |rank| {
            nodes[nodes.len() - 1 - rank].utilization
        }),
        target_utilization: target,
        cores: nodes.iter().map(|node| node.cores).sum(),
        used_cores,
        requested_cores,
        nodes_freed: removable_nodes(&nodes, needed),
        nodes_freed_at_present_requests: requested_cores
            .map(|r| removable_nodes(&nodes, needed.max(r))),
        nodes,
        nodes_without_data: usage.silent.into_iter().collect(),
    }
}

/// How many nodes could go while the rest still have `needed_cores`. It assumes that the largest
/// go, so that the count holds whichever are removed.
fn removable_nodes(nodes: &[FleetNode], needed_cores: f64) -> usize {
    const ROUNDING: f64 = 1e-6;
    let mut sizes: Vec<_> = nodes.iter().map(|node| node.cores).collect();
    sizes.sort_by(f64::total_cmp);
    let mut kept = 0.0;
    let last_kept = sizes.iter().position(|cores| {
        kept += cores;
        kept >= needed_cores - ROUNDING
    });
    last_kept.map_or(0, |at| sizes.len() - at - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::width::usage::NodeUsage;

    fn pool(nodes: &[(f64, f64)]) -> PoolUsage {
        let node = |(at, &(utilization, cores))| {
            let usage = NodeUsage {
                utilization,
                cores,
                exclusive_cores: 0.0,
                cores_seen: cores,
            };
            (format!("n{at}"), usage)
        };
        PoolUsage {
            nodes: nodes.iter().enumerate().map(node).collect(),
            silent: ["quiet".to_owned()].into(),
            all_are_static: false,
        }
    }

    #[test]
    fn quantiles_interpolate_between_nodes() {
        let band = fleet(
            pool(&[(80.0, 4.0), (20.0, 4.0), (40.0, 4.0)]),
            &[].into(),
            70.0,
        )
        .band;
        assert_eq!(
            [band.p5, band.p50, band.p95].map(f64::round),
            [22.0, 40.0, 76.0]
        );
        assert_eq!(Band::of_ranked(1, |_| 55.0).width_points, 0.0);
    }

    #[test]
    fn nodes_are_freed_as_far_as_use_and_requests_allow() {
        let freed = |nodes: &[_], requested| {
            let fleet = fleet(pool(nodes), &[("n0".to_owned(), requested)].into(), 70.0);
            (fleet.nodes_freed, fleet.nodes_freed_at_present_requests)
        };
        assert_eq!(freed(&[(35.0, 10.0); 10], 80.0), (5, Some(2)));
        assert_eq!(freed(&[(90.0, 10.0); 10], 0.0), (0, Some(0)));
        assert_eq!(freed(&[(0.0, 10.0); 3], 0.0), (2, Some(2)));
        assert_eq!(freed(&[(30.0, 64.0), (30.0, 4.0), (30.0, 4.0)], 0.0).0, 0);
    }
}
