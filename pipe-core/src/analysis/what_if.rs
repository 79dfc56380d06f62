//! What other settings would do to a row, and what limit its measured use calls for.

use super::draft::Draft;
use super::verdict::{BINDS, ENOUGH_PERIODS};
use crate::model::report::{AdvisedLimit, Finding, Report};
use crate::model::snapshot::{Row, Snapshot};
use crate::model::trial::{Outlook, Trial};
use crate::scheduler::{Demand, Model, Purpose, TARGET};

/// So many rows are modelled. The rest have only their CPU use replayed against plain limits.
pub const MAX_MODELLED: usize = 48;

pub fn advised_limit(row: &Row) -> AdvisedLimit {
    if row.episodes.count > 0 && row.throttled_period_ratio() >= BINDS {
        // The quota may be gone by now, or sit on a nested cgroup.
        AdvisedLimit::Above(row.container.limit_cores().unwrap_or(row.usage.cores()))
    } else if row.replay.periods < ENOUGH_PERIODS
        || row.replay.is_partial
        || row.container.is_other()
    {
        AdvisedLimit::Unknown
    } else {
        AdvisedLimit::Cores(row.replay.sufficient_cores)
    }
}

/// Tries each trial on each row by itself. The snapshots must have replayed the plain limits.
pub fn try_out(report: &mut Report, snapshots: &[Snapshot], trials: &[Trial]) {
    report.trials = trials.to_vec();
    if trials.is_empty() {
        return;
    }
    for (at, finding) in report.findings.iter_mut().enumerate() {
        let (row, node) = (&finding.row, &snapshots[finding.node]);
        // The seconds that a look-back leaves unmerged are its worst, and no fair sample of it.
        if row.replay.is_partial {
            finding.outlooks = vec![Outlook::Unknown; trials.len()];
            continue;
        }
        let is_modelled = at < MAX_MODELLED;
        let model = is_modelled
            .then(|| Model::of(row, node, Purpose::WhatIf))
            .flatten();
        let outlook = |trial| match &model {
            Some(model) => modelled(model, trial),
            None => replayed(finding, trial),
        };
        finding.outlooks = trials.iter().map(outlook).collect();
    }
}

fn modelled(model: &Model, trial: &Trial) -> Outlook {
    let mut draft = Draft::new(model);
    let own = draft.scene.loads[TARGET].group;
    if let Some(period) = trial.period {
        // Without a limit to go with it, the period is that of the quota that governs the row.
        let nearest = draft.scene.quotas_over(TARGET).first().copied();
        let group = nearest.filter(|_| trial.limit.is_none()).unwrap_or(own);
        let settings = &mut draft.scene.groups[group].settings;
        settings.quota = settings.limit_cores().map(|cores| period.mul_f64(cores));
        settings.period = period;
    }
    if let Some(cores) = trial.request {
        draft.set_request(own, cores);
    }
    if let Some(cores) = trial.limit {
        draft.set_limit(own, cores);
    }
    if let Some(burst) = trial.burst {
        let levels = if draft.class_of(own).is_some() { 2 } else { 1 };
        for group in draft.scene.quotas_over(TARGET).into_iter().take(levels) {
            let settings = &mut draft.scene.groups[group].settings;
            settings.burst = settings.quota.min(Some(burst));
        }
    }
    if let Some(threads) = trial.threads {
        draft.scene.loads[TARGET].demand.set_threads(threads);
    }

    let threads = trial.threads.unwrap_or(model.rows[TARGET].threads).into();
    if model.hides_demand(TARGET) {
        draft.scene.loads[TARGET].demand = Demand::Constant { threads };
    }
    let mut forecast = model.forecast(&draft.scene).expected[TARGET];
    let row = model.rows[TARGET].row;
    // The replay covers every second of a long run. It knows no other quota, period or burst.
    let is_plain = model.scene.quotas_over(TARGET).is_empty()
        && model.scene.groups[own].settings.period == model.scene.default_settings().period;
    if let Some(ratio) = replayed_ratio(row, trial).filter(|_| is_plain) {
        forecast.throttled_period_ratio = ratio;
    }
    let tightest = |draft: &Draft| {
        let quotas = draft.scene.quotas_over(TARGET).into_iter();
        quotas
            .filter_map(|it| draft.limit(it))
            .fold(f64::INFINITY, f64::min)
    };
    let is_looser = tightest(&draft) > tightest(&Draft::new(model)) * 1.001;
    match is_looser && model.hides_demand(TARGET) && forecast.throttled_period_ratio > 0.0 {
        true => Outlook::AtWorst(forecast),
        false => Outlook::Expected(forecast),
    }
}

fn replayed(finding: &Finding, trial: &Trial) -> Outlook {
    match replayed_ratio(&finding.row, trial).zip(trial.limit) {
        Some((throttled_period_ratio, limit)) => Outlook::Replayed {
            // Slices are out of phase with the quota, and can exceed one that was never reached.
            throttled_period_ratio: match finding.row.container.limit_cores() {
                Some(present) if limit >= present => {
                    throttled_period_ratio.min(finding.row.throttled_period_ratio())
                }
                _ => throttled_period_ratio,
            },
            is_lower_bound: finding.advised_limit.understates(limit),
        },
        None => Outlook::Unknown,
    }
}

fn replayed_ratio(row: &Row, trial: &Trial) -> Option<f64> {
    let limit = trial.plain_limit()?;
    let prediction = (row.replay.predictions.iter()).find(|it| it.limit_cores == limit);
    Some(prediction?.throttled_period_ratio)
}
