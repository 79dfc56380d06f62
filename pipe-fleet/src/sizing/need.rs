//! The request and the limit that one container's history calls for.
//!
//! A figure is raised to what the container needs regularly, but is never lowered past the most
//! that it has used. So a rare peak, such as a start-up, neither takes cores nor loses them.

use std::time::Duration;

use pipe_core::model::identity::Qos;

use super::advice::{Advice, Note};
use super::fit;
use super::history::{Evidence, History};
use crate::cluster::model::{Allowance, Pod};

const MIN_MILLICORES: i64 = 10;
/// A container that is throttled for this share of the time wants more than its bursts show.
const THROTTLED: f64 = 0.01;
/// A replica that uses more than this many times the average does so by more than chance.
const UNEVEN: f64 = 1.25;

/// What is known of the workload, apart from its history.
pub struct Context<'a> {
    pub pod: &'a Pod,
    pub needed_history: Duration,
    /// 0.15 adds 15%.
    pub headroom: f64,
    pub business_peak: Option<f64>,
    /// How many pods it has when none is missing.
    pub replicas: usize,
    /// The age of its youngest pod.
    pub last_start: Option<Duration>,
    pub is_job: bool,
    /// Its runs are so short that an average over five minutes understates them.
    pub has_short_runs: bool,
}

/// Fills in what is advised, or why nothing is.
pub fn size(advice: &mut Advice, context: &Context) {
    let needed = context.needed_history;
    let sized = match advice.history.clone() {
        Some(history) if history.length >= needed => allowance(advice, &history, context),
        _ => Err(Note::ShortHistory { needed }),
    };
    match sized {
        Ok(advised) => advice.advised = advised,
        Err(note) => advice.notes.push(note),
    }
}

fn allowance(advice: &mut Advice, history: &History, context: &Context) -> Result<Allowance, Note> {
    let mut seen = history.evidence(context.is_job).map_err(Note::Unknown)?;
    if context.has_short_runs {
        let burst = history.burst_cores.ok_or(Note::Unknown("bursts"))?;
        seen.highest = seen.highest.max(burst);
    }
    let usual = seen.regular.max(seen.recent);
    let coming = match (advice.peak_rps, context.business_peak) {
        (Some(rps), _) => Some(at_peak(
            advice,
            history,
            &seen,
            rps / context.replicas as f64,
        )?),
        (None, Some(peak)) => {
            let replicas = history.daytime_replicas.max(context.replicas as f64);
            at_business_peak(advice, history, &seen, (peak, replicas)).map(|it| it.max(usual))
        }
        (None, None) => None,
    };
    let regular = coming.unwrap_or(usual);
    let growth = coming.map_or(0.0, |cores| (cores - seen.average).max(0.0));
    let padded = |cores: f64| {
        let millicores = (cores * (1.0 + context.headroom) * 1000.0).round() as i64;
        millicores.max(MIN_MILLICORES)
    };
    let now = advice.container.cpu;
    let limit =
        burst_cores(advice, history, &seen).map(|burst| padded(regular.max(burst + growth)));
    if context.pod.qos() == Qos::Guaranteed {
        advice.notes.push(Note::Guaranteed);
        let (now, wanted) = (now.limit.unwrap_or(0), limit.unwrap_or(padded(regular)));
        let is_brief = seen.is_throttled_only_briefly(THROTTLED) && padded(seen.recent) <= now;
        let tallest = history.highest_burst_cores.filter(|_| limit.is_some());
        let both = if is_brief && advice.fit.is_none() {
            advice.notes.retain(|note| *note != Note::DemandHidden);
            advice.notes.push(Note::ThrottledBriefly);
            now
        } else if wanted >= now {
            wanted
        } else if context.last_start.is_none_or(|age| age > history.length) {
            advice.notes.push(Note::NoStartSeen);
            now
        } else {
            // What was throttled wanted more than it was seen to use.
            let tallest = tallest.filter(|_| seen.most_throttled < THROTTLED);
            tallest.map_or(now, |it| padded(it.max(seen.highest)).clamp(wanted, now))
        };
        let both = Some(keep_ownership(context.pod, advice, both));
        return Ok(Allowance {
            request: both,
            limit: both,
        });
    }

    let wanted = padded(regular);
    let request = wanted.max(padded(seen.highest).min(now.request.unwrap_or(0)));
    if request > wanted + wanted / 10 {
        advice.notes.push(Note::RarePeak {
            cores: seen.highest,
        });
    }
    Ok(Allowance {
        request: Some(request),
        limit: limit.map(|limit| limit.max(request)),
    })
}

/// Rounds up, so that a container that may own CPUs still may, and one that may not still may not.
pub fn keep_ownership(pod: &Pod, advice: &Advice, millicores: i64) -> i64 {
    match (pod.may_own_cpus(&advice.container), millicores % 1000) {
        (true, part @ 1..) => millicores - part + 1000,
        (false, 0) if pod.qos() == Qos::Guaranteed && pod.pod_level.is_none() => millicores + 1,
        _ => millicores,
    }
}

/// What the busiest replica would use if the average one got this many requests a second.
fn at_peak(advice: &mut Advice, history: &History, seen: &Evidence, rps: f64) -> Result<f64, Note> {
    let fit = fit::fit(&history.load).map_err(Note::NoFit)?;
    let times = rps / fit.highest_rps_seen;
    if times > 2.0 {
        advice.notes.push(Note::Extrapolated { times });
    } else if times < 0.8 {
        advice.notes.push(Note::BelowWhatWasSeen { times });
    }
    advice.fit = Some(fit);
    let share = Some(seen.unevenness).filter(|&times| times > UNEVEN);
    Ok(fit.cores_at(rps) * share.unwrap_or(1.0))
}

fn at_business_peak(
    advice: &mut Advice,
    history: &History,
    seen: &Evidence,
    (peak, replicas): (f64, f64),
) -> Option<f64> {
    let cores = at_peak(advice, history, seen, peak / replicas).ok();
    advice.business_peak = cores.and(Some(peak));
    advice
        .notes
        .extend(cores.is_none().then_some(Note::ApartFromBusiness));
    cores
}

fn burst_cores(advice: &mut Advice, history: &History, seen: &Evidence) -> Option<f64> {
    let Some(burst) = history.burst_cores else {
        advice.notes.push(Note::NoBursts);
        return None;
    };
    // A limit that the bursts do not reach is not the one that did the throttling.
    let limit = (advice.container.cpu.limit).map(|limit| limit as f64 / 1000.0);
    match limit.filter(|&limit| burst >= 0.85 * limit && seen.throttled >= THROTTLED) {
        Some(limit) => {
            advice.notes.push(Note::DemandHidden);
            Some(burst.max(limit))
        }
        None => Some(burst),
    }
}
