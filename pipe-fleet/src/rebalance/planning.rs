//! The flags that shape a plan, and reading what it is made from.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::Client;

use super::apply::{history, taints};
use super::inputs::{Observed, Policy};
use super::plan::{Allowed, Plan};
use super::planner;
use crate::cluster::reader::Reader;
use crate::flags::{PoolArgs, parse_percent};
use crate::patience::waiting_for;
use crate::prometheus::Prometheus;
use crate::width::command::NO_DATA;
use crate::width::query;

#[derive(clap::Args)]
#[command(next_help_heading = "Moves")]
pub struct PlanningArgs {
    /// The widest band that needs no moves
    #[arg(long, value_name = "POINTS", default_value = "15")]
    #[arg(value_parser = |text: &str| parse_percent(text, 1.0, 100.0))]
    pub max_width: f64,

    /// The most pods that one run evicts
    #[arg(long, value_name = "N", default_value = "50")]
    max_moves: usize,

    /// The most pods that one run evicts from one node
    #[arg(long, value_name = "N", default_value = "3")]
    max_moves_per_node: usize,

    #[command(flatten)]
    allowed: Allowed,
    #[command(flatten)]
    pool: PoolArgs,
}

pub struct Planned {
    pub plan: Plan,
    /// A run is under way, or has crashed.
    pub found_taints: bool,
}

impl PlanningArgs {
    pub fn policy<'a>(&'a self, namespace: Option<&'a str>) -> Policy<'a> {
        Policy {
            target_utilization: self.pool.target_utilization,
            max_width: self.max_width,
            max_moves: self.max_moves,
            max_moves_per_node: self.max_moves_per_node,
            namespace,
            workloads: None,
            node_selector: self.pool.node_selector.as_deref(),
            allowed: &self.allowed,
        }
    }

    /// `now` is from before anything is read, so that a run which acts meanwhile makes the plan stale.
    pub async fn plan(
        &self,
        (client, prometheus): (&Client, &Prometheus),
        policy: Policy<'_>,
        now: Timestamp,
    ) -> Result<Planned> {
        let (window, is_static) = (self.pool.window, self.pool.exclusive_cpus);
        let usage = async {
            let nodes = query::nodes(prometheus, window, is_static);
            Ok(futures::try_join!(
                nodes,
                query::pods(prometheus, window, is_static)
            )?)
        };
        let cluster = async { Ok(Reader::all(client).pool(policy.node_selector).await?) };
        let ((nodes, pods), cluster, history) = futures::try_join!(
            waiting_for("Prometheus", usage),
            waiting_for("the API server", cluster),
            history::read(client),
        )?;
        ensure!(
            cluster.nodes.iter().any(|node| !node.outside_pool),
            "the pool has no node; check --node-selector"
        );
        let observed = Observed {
            cluster: &cluster,
            nodes: &nodes,
            pods: &pods,
            history: &history,
            window,
            now,
        };
        let plan = planner::plan(&observed, policy);
        ensure!(!plan.nodes.is_empty(), NO_DATA);
        let found_taints = cluster.nodes.iter().any(taints::is_tainted);
        Ok(Planned { plan, found_taints })
    }
}
