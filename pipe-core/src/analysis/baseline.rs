//! Matches the rows of two runs, and says what changed. docs/baseline.md gives the reasons.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use crate::model::cause::{Cause, ratio};
use crate::model::comparison::{Compared, Comparison, Figure, Load, Outcome};
use crate::model::focus::Selection;
use crate::model::report::{Finding, Report, Verdict};
use crate::model::snapshot::{Row, Snapshot};

/// Two runs of one load differ by less than this share of the higher figure.
const RUN_TO_RUN: f64 = 0.25;
/// A p99 rests on few waits, and so varies more.
const RUN_TO_RUN_P99: f64 = 0.4;
/// In seconds for each second. Nobody feels less.
const LEAST_TIME: f64 = 0.005;
/// Interrupted time is an estimate, in steps of 10 ms.
const LEAST_INTERRUPTED: f64 = 0.1;
const LEAST_CORES: f64 = 0.02;
const LEAST_NEIGHBOR_CORES: f64 = 0.25;
const SHORTEST: Duration = Duration::from_millis(1500);

/// A judged run, with what its rows do not tell.
pub struct Run {
    pub report: Report,
    /// What each node used in all, hidden rows included.
    pub node_cores: Vec<f64>,
}

impl Run {
    pub fn new(report: Report, snapshots: &[Snapshot]) -> Self {
        let used = |node: &Snapshot| node.rows.iter().map(|row| row.usage.cpu).sum();
        let node_cores = snapshots.iter().map(|it| ratio(used(it), it.duration));
        let node_cores = node_cores.collect();
        Self { report, node_cores }
    }

    /// Keeps the rows that `selection` shows, and the pods that a row of `after` may have replaced.
    /// `later` has all the rows of that run.
    pub fn narrow(&mut self, selection: &Selection, after: &Run, later: &[Snapshot]) {
        let shown = HashSet::<_>::from_iter(after.report.findings.iter().filter_map(workload));
        let rows = later.iter().flat_map(|node| &node.rows);
        let living = HashSet::<_>::from_iter(rows.map(|row| row.container.label()));
        self.report.findings.retain(|it| {
            let is_replaced = workload(it).is_some_and(|it| shown.contains(&it))
                && !living.contains(&it.row.container.label());
            is_replaced || selection.matches(&it.row.container)
        });
    }

    fn node_of(&self, finding: &Finding) -> &str {
        &self.report.nodes[finding.node].node.name
    }

    fn neighbor_cores(&self, finding: &Finding) -> f64 {
        (self.node_cores[finding.node] - finding.row.usage.cores()).max(0.0)
    }
}

pub fn compare(before: &Run, after: &Run) -> Comparison {
    let matches = pair(before, after);
    let mut is_matched = vec![false; before.report.findings.len()];
    (matches.iter().flatten()).for_each(|&at| is_matched[at] = true);
    let gone = (before.report.findings.iter().zip(is_matched))
        .filter(|(finding, is_matched)| !is_matched && finding.verdict.is_harm());
    let rows = (after.report.findings.iter().zip(matches)).map(|(new, old)| {
        Some(compared(
            (before, &before.report.findings[old?]),
            (after, new),
        ))
    });
    Comparison {
        started_at: before.report.started_at,
        duration: before.report.duration,
        gone: gone.map(|(finding, _)| finding.clone()).collect(),
        rows: rows.collect(),
    }
}

/// For each later row, the position of its earlier one. Rows match by name, or else by workload
/// and container, and either way on the same node if they can. Among a workload's replicas, those
/// that waited longest match.
fn pair(before: &Run, after: &Run) -> Vec<Option<usize>> {
    let name = |it: &Finding| Some(it.row.container.label());
    let mut matches = vec![None; after.report.findings.len()];
    let mut is_taken = vec![false; before.report.findings.len()];
    let mut replaced = HashMap::new();
    for (by_name, by_node) in [(true, true), (true, false), (false, true), (false, false)] {
        let key = |run: &Run, it: &Finding| {
            let name = if by_name { name(it) } else { workload(it) };
            Some((name?, by_node.then(|| run.node_of(it).to_owned())))
        };
        let mut free = HashMap::<_, VecDeque<_>>::new();
        for (at, old) in before.report.findings.iter().enumerate() {
            if let Some(key) = key(before, old).filter(|_| !is_taken[at]) {
                free.entry(key).or_default().push_back(at);
            }
        }
        let open = after.report.findings.iter().zip(&mut matches);
        for (new, matched) in open.filter(|(_, matched)| matched.is_none()) {
            *matched = key(after, new).and_then(|key| free.get_mut(&key)?.pop_front());
            if let Some(at) = *matched {
                is_taken[at] = true;
                replaced.extend(workload(new).filter(|_| !by_name).map(|key| (key, at)));
            }
        }
    }
    // More replicas may have taken the place of fewer.
    for (new, matched) in after.report.findings.iter().zip(&mut matches) {
        *matched = matched.or_else(|| replaced.get(&workload(new)?).copied());
    }
    matches
}

/// The same for one container of all of a workload's replicas.
fn workload(finding: &Finding) -> Option<String> {
    let pod = finding.row.container.pod_name()?;
    let workload = pod.workload.as_ref()?;
    Some(format!("{:?}", (&pod.namespace, workload, &pod.container)))
}

fn compared((before, old): (&Run, &Finding), (after, new): (&Run, &Finding)) -> Compared {
    let rows = [&old.row, &new.row];
    let is_known = [old, new]
        .iter()
        .all(|it| it.verdict != Verdict::Unknown && it.row.usage.elapsed >= SHORTEST);
    let figure = |[before, after]: [f64; 2], noise: f64| Figure {
        before,
        after,
        outcome: match after - before {
            _ if !is_known => Outcome::Unknown,
            change if change.abs() <= noise.max(before.max(after) * RUN_TO_RUN) => {
                Outcome::WithinNoise
            }
            ..0.0 => Outcome::Better,
            _ => Outcome::Worse,
        },
    };
    let rate = |of: fn(&Row) -> Duration| rows.map(|row| ratio(of(row), row.usage.elapsed));
    let noise = |[a, b]: [f64; 2]| (2.0 * a.hypot(b)).max(LEAST_TIME);

    let stall = figure(
        rows.map(|row| row.stall.p99.as_secs_f64()),
        stall_noise(rows, after.report.stall_budget),
    );
    let waited = figure(
        rate(|row| row.usage.waited.total()),
        noise(rows.map(|row| row.waited_spread.standard_error(row.usage.elapsed))),
    );
    let throttled = figure(
        rate(|row| row.throttled_wall),
        noise(rows.map(|row| row.throttled_spread.standard_error(row.usage.elapsed))),
    );
    let interrupted = rate(|row| row.interrupted.unwrap_or_default());
    let interrupted = (rows.iter().all(|row| row.interrupted.is_some()))
        .then(|| figure(interrupted, LEAST_INTERRUPTED));

    // A load that never runs out of work uses what it is given, so only its demand tells.
    let runnable = rate(|row| row.usage.runnable());
    let is_same_demand = runnable.iter().all(|&it| it >= 0.9) && !load(runnable, 0.0).differs;
    let mut cores = load(rate(|row| row.usage.cpu), LEAST_CORES);
    cores.differs &= !is_same_demand;

    // The neighbors' load explains nothing unless the row waited for them.
    let neighbors = [before.neighbor_cores(old), after.neighbor_cores(new)];
    let mut neighbor_cores = load(neighbors, LEAST_NEIGHBOR_CORES);
    let for_neighbors = rate(|row| row.usage.waited[Cause::Neighbor]);
    neighbor_cores.differs &= load(for_neighbors, LEAST_TIME).differs;

    let figures = [Some(stall), Some(waited), Some(throttled), interrupted];
    let any = |outcome| figures.iter().flatten().any(|it| it.outcome == outcome);
    Compared {
        before: old.clone(),
        node: before.node_of(old).to_owned(),
        stall,
        waited,
        throttled,
        interrupted,
        cores,
        neighbor_cores,
        outcome: match (any(Outcome::Better), any(Outcome::Worse)) {
            _ if !is_known => Outcome::Unknown,
            (true, true) => Outcome::Mixed,
            (true, false) => Outcome::Better,
            (false, true) => Outcome::Worse,
            (false, false) => Outcome::WithinNoise,
        },
    }
}

/// In seconds. A higher stall that rests on one or two unlucky waits is noise, however high.
fn stall_noise(mut rows: [&Row; 2], budget: Duration) -> f64 {
    rows.sort_by_key(|row| row.stall.p99);
    let [lower, higher] = rows.map(|row| row.stall.p99);
    let wakeups = rows[1].wakeup_delays.iter().flat_map(|it| &it.0.buckets);
    let buckets = rows[1].waits.buckets.iter().chain(wakeups);
    let long = buckets.filter(|(bucket, _)| bucket.upper_bound() > (lower + higher) / 2);
    match long.map(|&(_, count)| count).sum::<u64>() >= 3 || higher >= Duration::from_secs(1) {
        true => (higher.as_secs_f64() * RUN_TO_RUN_P99).max(budget.as_secs_f64() / 2.0),
        false => f64::INFINITY,
    }
}

fn load([before, after]: [f64; 2], least: f64) -> Load {
    let differs = (after - before).abs() > least.max(before.max(after) * RUN_TO_RUN);
    Load {
        before,
        after,
        differs,
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::analysis::report::report;
    use crate::fixtures::*;
    use crate::model::sample::{Activity, Sample};
    use crate::model::stall::DEFAULT_BUDGET;

    fn run(samples: Vec<Sample>) -> Run {
        let nodes = [snapshot(samples, &[])];
        Run::new(report(&nodes, &Default::default(), DEFAULT_BUDGET), &nodes)
    }

    fn pod(seconds: usize, mut each: impl FnMut() -> Activity) -> Run {
        let mut samples = Vec::from_iter((0..seconds).map(|_| second().with(each())));
        samples[0] =
            (samples[0].clone().describing(1, named("cart-0", 1))).describing(2, host("/x"));
        run(samples)
    }

    fn first(before: &Run, after: &Run) -> Compared {
        compare(before, after).rows.remove(0).unwrap()
    }

    #[test]
    fn a_fix_is_better_and_its_undoing_worse_whatever_the_lengths() {
        let frozen = pod(10, || ran(1, 200).frozen(40, 1, 1));
        let fixed = pod(300, || ran(1, 200).woken_in(1));
        let row = first(&frozen, &fixed);
        assert_eq!((row.outcome, row.is_same_load()), (Outcome::Better, true));
        assert_eq!((row.waited.before, row.waited.after), (0.4, 0.001));
        assert_eq!(first(&fixed, &frozen).outcome, Outcome::Worse);
    }

    #[test]
    fn two_runs_of_one_erratic_load_are_within_noise() {
        let mut random = Rng::with_seed(1);
        let mut erratic = |seconds| {
            pod(seconds, || {
                ran(1, random.u32(250..300)).frozen_in(random.u32(0..8), random.u64(30..60), 1, 1)
            })
        };
        let outcomes = (0..100).map(|_| first(&erratic(20), &erratic(60)).outcome);
        assert!(outcomes.filter(|it| it.is_change()).count() <= 5);
    }

    #[test]
    fn another_load_is_flagged_but_not_a_busy_one_that_got_more() {
        let busy = |ms| pod(10, || ran(1, ms).frozen(100 - u64::from(ms) / 10, 1, 1));
        assert!(first(&busy(300), &busy(900)).is_same_load());
        let service = |ms| pod(10, || ran(1, ms).woken_in(1));
        assert!(first(&service(300), &service(100)).cores.differs);

        let beside = |hog: u32| {
            let web = ran(1, 100).often_behind(2, hog / 50, ms(10));
            let sample = second()
                .describing(1, host("/web"))
                .describing(2, host("/hog"));
            run(sample.with(web).with(ran(2, hog)).lasting(10))
        };
        let row = first(&beside(900), &beside(50));
        assert_eq!(row.outcome, Outcome::Better);
        assert!(!row.cores.differs && row.neighbor_cores.differs);
    }

    #[test]
    fn rows_match_by_name_and_replaced_pods_by_workload() {
        let pods = |names: &[&str]| {
            let sample = (1..).zip(names).fold(second(), |sample, (id, name)| {
                (sample.describing(id, named(name, id))).with(ran(id, 100).frozen(60 - id, 1, 1))
            });
            run(sample.lasting(5))
        };
        let before = pods(&["cart-a", "cart-b", "db-0", "old-0"]);
        let after = pods(&["cart-c", "cart-a", "cart-d", "db-0", "db-1"]);
        let comparison = compare(&before, &after);
        let pod = |it: &Finding| it.row.container.pod_name().unwrap().pod.clone();
        let matched = comparison.rows.iter().map(|it| it.as_ref());
        let matched = matched.map(|it| it.map_or(String::new(), |it| pod(&it.before)));
        assert_eq!(
            Vec::from_iter(matched),
            ["cart-b", "cart-a", "cart-b", "db-0", ""]
        );
        assert_eq!(Vec::from_iter(comparison.gone.iter().map(pod)), ["old-0"]);
    }
}
