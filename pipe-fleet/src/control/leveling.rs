//! `--rebalance`: one plan, made and applied as `kubectl pipe rebalance` would.

use std::collections::HashSet;
use std::pin::Pin;
use std::time::Instant;

use anyhow::Result;
use kube::Client;

use super::command::Args;
use super::metrics::Metrics;
use super::pass::say;
use crate::clock::Clock;
use crate::cluster::lease::Held;
use crate::cluster::model::WorkloadId;
use crate::prometheus::Prometheus;
use crate::rebalance::apply::exclusive::exclusively;
use crate::rebalance::apply::history;
use crate::rebalance::apply::run::{Options, apply};
use crate::rebalance::plan::{Allowed, Outcome};
use crate::rebalance::planning::Planned;
use crate::rebalance::print;

pub async fn rebalance(
    (args, metrics): (&Args, &Metrics),
    (client, prometheus): (&Client, &Prometheus),
    movable: &HashSet<WorkloadId>,
    clock: Clock,
    stop: Pin<&mut dyn Future<Output = ()>>,
) -> Result<()> {
    let now = clock.now();
    let recent = history::read(client)
        .await?
        .evictions_in_the_hour_before(now);
    let mut policy = args.planning.policy(None);
    let allowed = Allowed {
        has_webhook: args.webhook.is_some(),
        ..policy.allowed.clone()
    };
    (policy.workloads, policy.allowed) = (Some(movable), &allowed);
    policy.max_moves =
        (policy.max_moves).min(args.max_evictions_per_hour.saturating_sub(recent.len()));
    let Planned { plan, found_taints } = args
        .planning
        .plan((client, prometheus), policy, now)
        .await?;
    if args.dry_run {
        for step in &plan.moves {
            say(
                "dry run",
                &format!("it would move {} off {}", step.name(), step.from),
            );
        }
        return Ok(());
    }
    if plan.moves.is_empty() && !found_taints {
        return Ok(());
    }
    let applied = exclusively(client, async |lease| {
        let options = Options {
            timeout: args.timeout,
            clock,
            // The next pass may have a trial to undo.
            deadline: Some(Instant::now() + args.interval),
            stop,
            report: &|step, outcome| {
                say(&step.workload, &print::outcome(step, outcome));
                if !matches!(outcome, Outcome::Skipped(_)) {
                    metrics.count_eviction();
                }
            },
        };
        apply(client, lease, &plan, options).await
    });
    match applied.await {
        Err(error) if error.is::<Held>() => tracing::info!("not rebalancing: {error}"),
        applied => drop(applied?),
    }
    Ok(())
}
