//! What to change for each row, and to what.

use super::verdict::{Harm, harm, verdict};
use super::what_if::{advised_limit, cpus_stopped_at_once};
use crate::model::advice::{
    Advice, Conduct, FewerThreads, MainCulprit, RaiseLimit, RaiseShare, Remedy,
};
use crate::model::cause::{Cause, ratio};
use crate::model::report::{AdvisedLimit, Verdict};
use crate::model::snapshot::{Row, Snapshot, Usage};

/// A container that uses exactly its request measures a little over it half of the time.
const REQUEST_TOLERANCE: f64 = 1.05;

pub fn advice(row: &Row, node: &Snapshot) -> Advice {
    let (remedy, spike_ended_at) = match harm(row) {
        None if verdict(row) == Verdict::Unknown => (Remedy::ProfileLonger, None),
        None => (Remedy::LookElsewhere, None),
        Some(_) if row.container.is_other() => (Remedy::RaiseMaxCgroups, None),
        Some(harm) => (remedy(row, &harm, node), harm.spike_ended_at),
    };
    Advice {
        remedy,
        spike_ended_at,
    }
}

fn remedy(row: &Row, harm: &Harm, node: &Snapshot) -> Remedy {
    let usage = &harm.usage;
    match usage.waited.largest() {
        Cause::Throttled => loosen_limit(row),
        Cause::Own if row.container.cgroup == "/" => Remedy::SeparateTheLoad,
        Cause::Own => Remedy::SpreadThreads {
            threads_per_cpu: ratio(usage.cpu + usage.waited[Cause::Own], usage.cpu),
        },
        Cause::Neighbor => Remedy::ClaimMoreCpu {
            culprit: main_culprit(harm, node),
            raise: raise_share(row, usage),
        },
        Cause::Wakeup => Remedy::CheckIdleStates,
    }
}

fn loosen_limit(row: &Row) -> Remedy {
    let limit = row.container.limit_cores();
    let cpus = cpus_stopped_at_once(row).round();
    let raise = limit.map(|present| match advised_limit(row) {
        AdvisedLimit::Cores(enough) if enough > present => RaiseLimit::To(enough),
        _ if cpus > present => RaiseLimit::AsHighAs(cpus),
        _ => RaiseLimit::ByUnknownAmount,
    });
    let threads = limit.map(|limit| FewerThreads {
        present: ratio(row.usage.waited[Cause::Throttled], row.throttled_wall).round(),
        advised: limit.ceil(),
    });
    Remedy::LoosenLimit {
        longest_freeze: match row.episodes.count {
            0 => row.waits.max,
            _ => row.episodes.max,
        },
        raise,
        fewer_threads: threads.filter(|threads| threads.present >= 2.0 * threads.advised),
    }
}

fn main_culprit(harm: &Harm, node: &Snapshot) -> Option<MainCulprit> {
    let top = harm.top_culprit.as_ref()?;
    let used = node.row(top.id).map_or(0.0, |row| row.sustained_cores);
    Some(MainCulprit {
        container: top.container.clone(),
        share: ratio(top.held, harm.usage.waited[Cause::Neighbor]),
        conduct: match top.container.request_cores() {
            Some(request) if used <= request * REQUEST_TOLERANCE => {
                Conduct::WithinRequest { request }
            }
            Some(request) => Conduct::OverRequest { request, used },
            None => Conduct::NoRequest,
        },
    })
}

/// CPU is shared out in proportion to requests, so the request grows by what was lost, at most
/// twofold in one step.
fn raise_share(row: &Row, usage: &Usage) -> RaiseShare {
    if row.container.pod().is_none() {
        return RaiseShare::Weight;
    }
    let base = (row.container.request_cores().unwrap_or(0.0)).max(usage.cores());
    let growth = 1.0 / (1.0 - usage.wait_ratio()).max(0.5);
    let request = ((base * growth * 20.0).ceil() / 20.0).max(0.05);
    match row.container.limit_cores() {
        Some(limit) if request > limit => RaiseShare::RequestAndLimit(request),
        _ => RaiseShare::Request(request),
    }
}
