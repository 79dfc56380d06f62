//! What lies behind a verdict: which quota ran out, who held the CPUs, and what kept the row on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::verdict::{Harm, harm, interrupted_share, is_bound_by_limit};
use crate::model::advice::{
    Advice, Conduct, Diagnosis, MainCulprit, Pinning, QuotaUser, SpentQuota,
};
use crate::model::cause::{Cause, ratio};
use crate::model::detail::ThreadName;
use crate::model::excerpt::{is_within, lineage};
use crate::model::report::Verdict;
use crate::model::scheduling::Cpus;
use crate::model::snapshot::{Row, Snapshot};
use crate::model::threads::NamedThreads;

/// A container that uses exactly its request measures a little over it half of the time.
const REQUEST_TOLERANCE: f64 = 1.05;
/// A CPU that was idle for this share of the time has room for another load.
pub const FREE: f64 = 0.6;

pub fn advice(row: &Row, node: &Snapshot, verdict: Verdict, budget: Duration) -> Advice {
    let harm = harm(row, node, budget).filter(|_| verdict != Verdict::Interrupted);
    let diagnosis = match (&harm, verdict) {
        (_, Verdict::Interrupted) => Diagnosis::Interrupted {
            share: interrupted_share(row),
        },
        (None, Verdict::Unknown) => Diagnosis::HardlyRan,
        (None, _) if is_bound_by_limit(row, node) => Diagnosis::BrieflyFrozen {
            throttled_period_ratio: node.throttled_period_ratio(row),
        },
        (None, _) => Diagnosis::Unharmed,
        (Some(_), _) if row.container.is_other() => Diagnosis::Unidentified,
        (Some(harm), _) => of_harm(row, harm, node),
    };
    let may_have_actions = diagnosis.may_have_actions();
    let has_queued =
        may_have_actions && verdict.is_harm() && !matches!(diagnosis, Diagnosis::Frozen { .. });
    Advice {
        diagnosis,
        pinning: has_queued.then(|| pinning(row, node)).flatten(),
        spike_ended_at: harm.and_then(|harm| harm.spike_ended_at),
        actions: (!may_have_actions || !row.container.is_one_load()).then(Vec::new),
    }
}

fn of_harm(row: &Row, harm: &Harm, node: &Snapshot) -> Diagnosis {
    let usage = &harm.usage;
    match harm.cause {
        Cause::Throttled => frozen(row, node),
        Cause::Own if row.container.cgroup == "/" => Diagnosis::CrowdedRoot,
        Cause::Own => Diagnosis::Crowded {
            threads_per_cpu: ratio(usage.cpu + usage.waited[Cause::Own], usage.cpu),
        },
        Cause::Neighbor => Diagnosis::HeldUp {
            by: main_culprit(harm, node),
        },
        Cause::Wakeup => Diagnosis::SlowWakeUps,
    }
}

fn frozen(row: &Row, node: &Snapshot) -> Diagnosis {
    let longest = match row.episodes.count {
        0 => row.waits.max,
        _ => row.episodes.max,
    };
    let change = (node.excerpt.rows.get(&row.id)).and_then(|it| it.limit_change.as_ref());
    let since = node.seconds_under_present_settings(row);
    let frozen_since: Duration = since.iter().map(|it| it.throttled_wall).sum();
    // Under a hundredth of the time, it would not make the p99.
    let is_over = frozen_since.as_secs_f64() <= since.len() as f64 / 100.0;
    match change.and_then(|change| Some((change, change.throttled_by.as_ref()?))) {
        Some((change, former)) if is_over => Diagnosis::FrozenUntilChange {
            longest,
            former_cores: former.cores(),
            changed_at: change.seen_at,
            is_fixed: !since.is_empty(),
        },
        _ => Diagnosis::Frozen {
            longest,
            by: spent_quota(row, node),
        },
    }
}

fn spent_quota(row: &Row, node: &Snapshot) -> Option<SpentQuota> {
    let ran_out = lineage(node.cgroup_that_runs(row)).filter_map(|path| {
        let history = node.excerpt.groups.get(path)?;
        let how_often = history.throttled_period_ratio().filter(|&it| it > 0.0)?;
        Some((how_often, path, history.settings.limit_cores()?))
    });
    let most_often =
        ran_out.reduce(|nearer, other| if other.0 > nearer.0 { other } else { nearer });
    let tightest = (row.container.limit.as_ref()).map(|it| (&*it.set_on, it.cores()));
    let (cgroup, cores) = most_often.map(|it| (it.1, it.2)).or(tightest)?;

    let under_it = || (node.rows.iter()).filter(|it| is_within(&it.container.cgroup, cgroup));
    let used: Duration = under_it().map(|it| it.usage.cpu).sum();
    let spender = under_it().max_by_key(|it| it.usage.cpu);
    Some(SpentQuota {
        cgroup: cgroup.to_owned(),
        cores,
        spender: (spender.filter(|it| it.id != row.id))
            .map(|it| (it.container.clone(), ratio(it.usage.cpu, used))),
        user: quota_user(&Vec::from_iter(under_it().flat_map(|it| &it.threads))),
    })
}

fn quota_user(threads: &[&NamedThreads]) -> Option<QuotaUser> {
    /// A process, or some of its threads.
    type Name<'a> = (&'a Arc<str>, Option<&'a Arc<str>>);
    let busiest = |name: fn(&ThreadName) -> Name| {
        let mut used = BTreeMap::<_, Duration>::new();
        for threads in threads {
            *used.entry(name(&threads.name)).or_default() += threads.throttled_period_cpu?;
        }
        let all = used.values().sum();
        let (&(process, threads), &most) = used.iter().max_by_key(|it| it.1)?;
        (most < all).then(|| QuotaUser {
            process: process.clone(),
            threads: threads.cloned(),
            share: ratio(most, all),
        })
    };
    let process = busiest(|it| (&it.process, None));
    let threads = || busiest(|it| (&it.process, Some(&it.thread)));
    // A shell that starts the one real process does not make two.
    let is_shared = |it: &QuotaUser| it.share < 0.98;
    (process.clone().filter(is_shared))
        .or_else(|| threads().filter(is_shared))
        .or(process)
}

fn main_culprit(harm: &Harm, node: &Snapshot) -> Option<MainCulprit> {
    let top = harm.top_culprit.as_ref()?;
    let row = node.row(top.id);
    let used = row.map_or(0.0, |row| row.sustained_cores);
    let threads = row.and_then(|row| node.threads_of(row));
    Some(MainCulprit {
        container: top.container.clone(),
        share: ratio(top.held, harm.usage.waited.total()),
        conduct: match top.container.request_cores() {
            _ if threads.is_some_and(|it| it.is_real_time) => Conduct::RealTime,
            Some(request) if used <= request * REQUEST_TOLERANCE => {
                Conduct::WithinRequest { request }
            }
            Some(request) => Conduct::OverRequest { request, used },
            None => Conduct::NoRequest,
        },
    })
}

fn pinning(row: &Row, node: &Snapshot) -> Option<Pinning> {
    let (threads, allowed) = (node.threads_of(row)?, node.cpus_of(row));
    let free = idle_elsewhere(row, node)
        .into_iter()
        .filter(|it| it.1 >= FREE);
    let free: Cpus = free.map(|it| it.0).collect();
    let cpuset = threads.cpuset.as_ref().filter(|it| it.cpus == allowed);
    (!free.is_empty() && row.container.is_one_load()).then(|| Pinning {
        cpuset: cpuset.map(|it| it.path.clone()),
        allowed,
        free,
    })
}

/// The CPUs that a row may not run on, idlest first, with the share of the time that each was idle
/// while the row waited.
pub fn idle_elsewhere(row: &Row, node: &Snapshot) -> Vec<(u16, f64)> {
    let (own, allowed) = (node.seconds_under_present_settings(row), node.cpus_of(row));
    let (mut idle, mut waited) = (BTreeMap::<u16, f64>::new(), 0.0);
    for second in node.excerpt.seconds.iter().filter(|it| !it.idle.is_empty()) {
        let Ok(at) = own.binary_search_by_key(&second.number, |it| it.number) else {
            continue;
        };
        let weight = own[at].waited.total().as_secs_f64() + 1e-6;
        waited += weight;
        for &(cpu, time) in second.idle.iter().filter(|it| !allowed.contains(&it.0)) {
            *idle.entry(cpu).or_default() += weight * ratio(time, second.duration);
        }
    }
    let mut idle: Vec<_> = idle
        .into_iter()
        .map(|(cpu, idle)| (cpu, idle / waited))
        .collect();
    idle.sort_by(|a, b| b.1.total_cmp(&a.1));
    idle
}
