//! What is wrong with a row, in words.

use pipe_core::model::action::Change;
use pipe_core::model::advice::{Conduct, Diagnosis, MainCulprit, Pinning, SpentQuota};
use pipe_core::model::container::Container;
use pipe_core::model::report::Finding;

use super::{actions, in_cores, named_cpus};
use crate::text::{cores, duration, percent};

const UNHARMED: &str = "It waited too little for a CPU to be slowed by it; look elsewhere";

pub fn diagnosis(finding: &Finding) -> String {
    let advice = &finding.advice;
    let mut words = cause(finding);
    if let Some(end) = advice.spike_ended_at {
        let end = humantime::format_rfc3339_seconds(end);
        words += &format!(" (in a spike, at its worst just before {end})");
    }
    words += ".";
    if let Some(pinning) = &advice.pinning {
        words += &about_pinning(pinning);
    }
    if finding.has_backlog && advice.diagnosis.may_have_actions() {
        words += " It had a backlog, so clients may wait longer than any stall.";
    }
    words
}

fn cause(finding: &Finding) -> String {
    let container = &finding.row.container;
    match &finding.advice.diagnosis {
        Diagnosis::HardlyRan => "It hardly ran; profile for longer, or while it has work".into(),
        Diagnosis::Unharmed => UNHARMED.into(),
        Diagnosis::BrieflyFrozen {
            throttled_period_ratio,
        } => format!(
            "{UNHARMED}. A limit did run out in {} of its periods, and ending that is optional",
            percent(*throttled_period_ratio)
        ),
        Diagnosis::Unidentified => "These cgroups were past the limit on their number or gone \
            before they could be identified; raise --max-cgroups if the node has more than that"
            .into(),
        Diagnosis::CrowdedRoot => "Kernel threads and processes in no other cgroup queued behind \
            one another; put a load in a cgroup of its own to see it apart"
            .into(),
        Diagnosis::Frozen { longest, by } => {
            let spender = by.as_ref().and_then(|quota| quota.spender.as_ref());
            let spender = spender.map(|(spender, share)| {
                format!(
                    ", and {} spent {} of that quota",
                    spender.label(),
                    percent(*share)
                )
            });
            format!(
                "{} froze it for up to {} at a time{}{}{}",
                limit_of(container, by.as_ref()),
                duration(*longest),
                spender.unwrap_or_default(),
                by.as_ref().and_then(about_user).unwrap_or_default(),
                about_threads(finding).unwrap_or_default(),
            )
        }
        Diagnosis::FrozenUntilChange {
            longest,
            former_cores,
            changed_at,
            is_fixed,
        } => format!(
            "A limit of {} froze it for up to {} at a time; that was {} at about {}, {}",
            in_cores(*former_cores),
            duration(*longest),
            (container.limit_cores())
                .map_or("removed".into(), |now| format!("changed to {}", cores(now))),
            humantime::format_rfc3339_seconds(*changed_at),
            match is_fixed {
                true => "which has fixed it",
                false => "too late in the run to tell what that did",
            }
        ),
        Diagnosis::Crowded { threads_per_cpu } => {
            let crowd = match *threads_per_cpu {
                1.05.. => format!(", {threads_per_cpu:.1} to a CPU"),
                _ => String::new(),
            };
            format!("Its own threads queued behind one another{crowd}")
        }
        Diagnosis::HeldUp { by: None } => "Neighbors held its CPUs".into(),
        Diagnosis::HeldUp { by: Some(culprit) } => {
            about_culprit(culprit, finding.advice.spike_ended_at.is_some())
        }
        Diagnosis::SlowWakeUps => {
            let delays = finding.row.wakeup_delays.as_ref();
            let p99 =
                delays.map(|it| format!(", with a p99 wake-up delay of {}", duration(it.0.p99)));
            format!(
                "It waited for idle CPUs to wake up{}; check the node for deep idle states and, in \
                 a virtual machine, for steal time",
                p99.unwrap_or_default()
            )
        }
        Diagnosis::Interrupted { share } => format!(
            "Interrupts or the hypervisor took {} of the time for which it held a CPU; check IRQ \
             affinity, RPS and steal time",
            percent(*share)
        ),
    }
}

fn limit_of(container: &Container, quota: Option<&SpentQuota>) -> String {
    match quota {
        None => "A limit that is now gone, or set on a cgroup inside it,".to_owned(),
        Some(quota) if quota.cgroup == container.cgroup => {
            format!("Its limit of {}", in_cores(quota.cores))
        }
        Some(quota) => format!("The limit of {} on {}", in_cores(quota.cores), quota.cgroup),
    }
}

fn about_user(quota: &SpentQuota) -> Option<String> {
    let user = quota.user.as_ref()?;
    let name = match &user.threads {
        Some(threads) => format!("the threads {threads} of {}", user.process),
        None => user.process.to_string(),
    };
    // Of a quota that another row spent, the table names that row's threads.
    let is_own = quota.spender.is_none();
    is_own.then(|| format!("; {name} spent {} of the quota", percent(user.share)))
}

fn about_threads(finding: &Finding) -> Option<String> {
    let mut edits = actions(finding).iter().skip(1).flat_map(|it| &it.edits);
    edits.find_map(|edit| match edit.change {
        Change::Threads { from, to } => Some(format!(
            "; fewer threads ({to} instead of about {from}) would shorten the freezes, but only \
             more CPU adds throughput"
        )),
        _ => None,
    })
}

/// A spike's share is left out, since it would differ from the run's, which stands beside it.
fn about_culprit(culprit: &MainCulprit, is_spike: bool) -> String {
    let name = match culprit.container.cgroup.as_str() {
        "/" => "The root cgroup (kernel threads and processes in no other)".to_owned(),
        Container::OTHER => "Unidentified cgroups".to_owned(),
        _ => culprit.container.label(),
    };
    let blame = match is_spike {
        true => format!("{name} held its CPUs the most"),
        false => format!("{name} caused {} of its waiting", percent(culprit.share)),
    };
    match culprit.conduct {
        Conduct::WithinRequest { request } => format!(
            "{blame} but stayed within its own request of {}, so it is not at fault",
            in_cores(request)
        ),
        Conduct::OverRequest { request, used } => format!(
            "{blame}, using {} on a request of {}",
            in_cores(used),
            cores(request)
        ),
        Conduct::RealTime => {
            format!("{blame}; it is real-time, so neither a weight nor a limit holds it back")
        }
        Conduct::NoRequest => blame,
    }
}

fn about_pinning(pinning: &Pinning) -> String {
    let verb = if pinning.free.len() == 1 {
        "was"
    } else {
        "were"
    };
    let reason = match &pinning.cpuset {
        Some(path) => format!("the cpuset of {path}"),
        None => "its threads' affinity".to_owned(),
    };
    format!(
        " {} {verb} free, but it is pinned to {} by {reason}.",
        named_cpus(&pinning.free),
        named_cpus(&pinning.allowed)
    )
}
