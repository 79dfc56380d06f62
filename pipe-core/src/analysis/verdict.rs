//! Whether a container was harmed, and by what. docs/verdicts.md gives the reasons.

use std::time::{Duration, SystemTime};

use crate::model::cause::{Cause, ratio};
use crate::model::report::Verdict;
use crate::model::snapshot::{Culprit, Row, Snapshot, Usage};
use crate::model::stall::Stall;
use crate::scheduler::{always_has_work, waited_per_wake_up};

/// With less runnable time than this, one unlucky wait would decide.
const ENOUGH_SEEN: Duration = Duration::from_millis(10);
/// At this wait ratio, work that is bound by the CPU takes a ninth longer.
pub(crate) const LOST_THROUGHPUT: f64 = 0.1;
/// Higher, because the worst of many stretches is always worse than their average.
const LOST_IN_A_SPIKE: f64 = 0.25;
/// Short waits add up to harm at this wait ratio, if a thread waits for this share of the time.
pub(crate) const LOST_IN_SHORT_WAITS: f64 = 0.2;
pub(crate) const OFTEN_WAITING: f64 = 0.05;
/// A busy network service spends up to about a quarter of its time on its own packets.
const INTERRUPTED: f64 = 1.0 / 3.0;
/// A limit binds if it runs out in this share of the periods.
pub(super) const BINDS: f64 = 0.01;
/// Two seconds of running. Fewer periods say nothing about one in a hundred.
pub(super) const ENOUGH_PERIODS: u64 = 20;

/// The figures that a verdict of harm rests on.
pub struct Harm {
    pub cause: Cause,
    pub usage: Usage,
    pub top_culprit: Option<Culprit>,
    /// Set where the window as a whole looks healthy.
    pub spike_ended_at: Option<SystemTime>,
}

pub fn verdict(row: &Row, node: &Snapshot, budget: Duration) -> Verdict {
    let harm = harm(row, node, budget);
    let interrupted = row
        .interrupted
        .filter(|_| interrupted_share(row) >= INTERRUPTED);
    let is_busy = row.usage.cores() >= 0.25 && always_has_work(row, &row.usage, &node.excerpt);
    match (harm, interrupted.filter(|_| is_busy)) {
        (None, Some(_)) => Verdict::Interrupted,
        (Some(_), Some(lost)) if lost > row.usage.waited.total() => Verdict::Interrupted,
        (Some(harm), _) => Verdict::Harmed(harm.cause),
        (None, None) if row.usage.runnable() < ENOUGH_SEEN => Verdict::Unknown,
        (None, None) => Verdict::Healthy,
    }
}

/// Of the time for which it held a CPU.
pub fn interrupted_share(row: &Row) -> f64 {
    ratio(row.interrupted.unwrap_or_default(), row.usage.cpu).min(1.0)
}

pub fn harm(row: &Row, node: &Snapshot, budget: Duration) -> Option<Harm> {
    let per_wake_up = || waited_per_wake_up(row, &node.excerpt).unwrap_or_default();
    let cause = |usage: &Usage, stall: &Stall, lost: f64| {
        let loses_throughput = usage.wait_ratio() >= lost
            && usage.waited.total() >= ENOUGH_SEEN
            && always_has_work(row, usage, &node.excerpt);
        // The stall is of one wait, and a request that needs several turns meets one before each.
        let waits_add_up = usage.wait_ratio() >= LOST_IN_SHORT_WAITS
            && usage.waited.total() >= usage.elapsed.mul_f64(OFTEN_WAITING).max(ENOUGH_SEEN)
            && stall.p99.max(per_wake_up()) > budget / 2;
        match stall.p99 > budget && has_long_waits(row, budget) {
            true => Some(stall.main_cause),
            false => (loses_throughput || waits_add_up).then(|| usage.waited.largest()),
        }
    };
    if let Some(cause) = cause(&row.usage, &row.stall, LOST_THROUGHPUT) {
        return Some(Harm {
            cause,
            usage: row.usage,
            top_culprit: row.culprits.first().cloned(),
            spike_ended_at: None,
        });
    }
    // The last stretch may be a moment long, and a moment is no spike.
    let stretch = row.worst_stretch.filter(|it| {
        it.usage.wait_ratio() >= LOST_IN_A_SPIKE && it.usage.waited.total().as_secs() >= 1
    })?;
    let as_culprit = |(id, held)| {
        let overall = row.culprits.iter().find(|culprit| culprit.id == id)?;
        let container = overall.container.clone();
        Some(Culprit {
            id,
            container,
            held,
        })
    };
    Some(Harm {
        cause: cause(&stretch.usage, &stretch.stall, LOST_IN_A_SPIKE)?,
        usage: stretch.usage,
        top_culprit: stretch.top_culprit.and_then(as_culprit),
        spike_ended_at: Some(stretch.ended_at),
    })
}

/// A row that seldom wakes has a high p99 after a single unlucky wait, which proves nothing.
fn has_long_waits(row: &Row, budget: Duration) -> bool {
    let wakeups = row.wakeup_delays.iter().flat_map(|it| &it.0.buckets);
    let buckets = row.waits.buckets.iter().chain(wakeups);
    let buckets = buckets.map(|&(it, n)| (it.upper_bound(), n));
    let long = buckets.filter(|&(length, _)| length > budget);
    let (count, seconds) = long.fold((0u64, 0.0), |(count, seconds), (length, n)| {
        (
            count.saturating_add(n),
            seconds + length.as_secs_f64() * n as f64,
        )
    });
    let enough = (row.usage.elapsed / 100).max(ENOUGH_SEEN);
    count >= 3 || seconds >= enough.as_secs_f64()
}

/// Whether a limit over the row still binds, be that harmful or not.
pub fn is_bound_by_limit(row: &Row, node: &Snapshot) -> bool {
    let lately = node.seconds_under_present_settings(row);
    lately.iter().any(|it| !it.throttled_wall.is_zero())
        && row.container.is_one_load()
        && row.replay.periods >= ENOUGH_PERIODS
        && node.throttled_period_ratio(row) >= BINDS
}

/// Whether work was piling up, so that a client may have waited through several stalls in a row.
pub fn has_backlog(row: &Row, node: &Snapshot, verdict: Verdict) -> bool {
    /// With this share of periods throttled, one freeze often follows another.
    const OFTEN: f64 = 0.25;
    verdict.is_harm()
        && (row.throttled_period_ratio() >= OFTEN
            || always_has_work(row, &row.usage, &node.excerpt))
}
