//! What the replay of a container's CPU use says about its limit.

use crate::model::cause::ratio;
use crate::model::report::AdvisedLimit;
use crate::model::snapshot::Row;

/// Two seconds of running. Fewer periods say nothing about one in a hundred.
const ENOUGH_PERIODS: u64 = 20;

pub fn advised_limit(row: &Row) -> AdvisedLimit {
    // A throttled period makes one episode on each CPU that was stopped.
    let throttled_periods = row.episodes.count as f64 / cpus_stopped_at_once(row);
    if row.episodes.count > 0 && throttled_periods * 100.0 >= row.replay.periods as f64 {
        // The quota may be gone by now, or sit on a nested cgroup.
        AdvisedLimit::Above(row.container.limit_cores().unwrap_or(row.usage.cores()))
    } else if row.replay.periods < ENOUGH_PERIODS || row.container.is_other() {
        AdvisedLimit::Unknown
    } else {
        AdvisedLimit::Cores(row.replay.sufficient_cores)
    }
}

/// On average, while throttled.
pub fn cpus_stopped_at_once(row: &Row) -> f64 {
    ratio(row.throttled, row.throttled_wall).max(1.0)
}
