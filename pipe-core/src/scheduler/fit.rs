//! Fits what the run does not show, of the kernel and of a load's demand, to what it does.

use super::demand::{Bursts, infer, never_caught_up};
use super::observed::Observed;
use super::scene::{Demand, LoadIndex, Scene, Sharing, TARGET};
use super::simulate::simulate;
use crate::model::cause::Cause;

/// Loops that hold each other up tend to fall into step, so that is assumed where both fit as well.
const OUT_OF_STEP: f64 = 0.15;
/// The misfit of a play that is hardly frozen, where the row was.
const FAR_OFF: f64 = 3.0;

/// A quota hides how bursty the work was, but burstier work is frozen for longer. This finds the
/// bursts that are frozen for as long as the row was, and whether its threads wake together.
pub fn fit_bursts(scene: &mut Scene, load: LoadIndex, observed: &Observed, repeats: u32) {
    let frozen = observed.frozen / observed.elapsed();
    let is_frozen = frozen > if load == TARGET { 0.0 } else { 0.05 };
    let has_sizes = is_frozen && matches!(scene.loads[load].demand, Demand::Jobs { .. });
    let is_crowded = observed.usage.waited[Cause::Own] > observed.usage.cpu / 20;
    let is_constant = matches!(scene.loads[load].demand, Demand::Constant { .. });
    let is_paced = matches!(scene.loads[load].demand, Demand::Paced { .. });
    if is_constant
        || never_caught_up(observed)
        || !(has_sizes || is_crowded && observed.threads > 1)
    {
        return;
    }
    let seen = Bursts::as_seen(observed);
    let waited = observed.usage.waited.total().as_secs_f64() / observed.elapsed();
    let quotas = scene.quotas_over(load).into_iter();
    let quota = (quotas.filter_map(|it| scene.groups[it].settings.quota)).min();
    let mut misfit = |bursts: Bursts| {
        scene.loads[load].demand = infer(observed, bursts, repeats);
        let played = &simulate(scene).loads[load];
        let off =
            |seconds: f64, share: f64| ((seconds / scene.length + 1e-3) / (share + 1e-3)).ln();
        // Where the size makes no difference, as when a sibling spends the quota, keep the guess.
        off(played.frozen, frozen).abs()
            + 0.5 * off(played.throttled + played.queued, waited).abs()
            + 0.5 * off(played.queued, observed.queued() / observed.elapsed()).abs()
            + if is_paced && bursts.width == 1 {
                OUT_OF_STEP
            } else {
                0.0
            }
            + 0.04
                * (bursts.size / f64::from(bursts.width) / seen.size)
                    .ln()
                    .abs()
    };
    let mut widths = vec![1, observed.threads.min(64)];
    widths.dedup();
    let mut best = (f64::INFINITY, seen);
    for width in widths {
        let size = (seen.size * f64::from(width)).min(1.0);
        let first = Bursts { size, width };
        let mut near = (misfit(first), first);
        // Among many small wake-ups, a rare burst may be so much larger that no step comes nearer.
        if let Some(quota) = quota.filter(|_| has_sizes && near.0 > FAR_OFF) {
            let size = (2.0 * quota.as_secs_f64()).max(size).min(1.0);
            let tried = Bursts { size, width };
            near = better(near, (misfit(tried), tried));
        }
        for factor in [8.0_f64, 2.8, 1.7, 1.3].into_iter().filter(|_| has_sizes) {
            for size in [near.1.size * factor, near.1.size / factor] {
                let size = size.max(Bursts::SMALLEST * f64::from(width)).min(1.0);
                let tried = Bursts { size, width };
                near = better(near, (misfit(tried), tried));
            }
        }
        best = better(best, near);
    }
    scene.loads[load].demand = infer(observed, best.1, repeats);
}

/// Each comes with its misfit. The first wins a tie.
fn better(a: (f64, Bursts), b: (f64, Bursts)) -> (f64, Bursts) {
    std::cmp::min_by(a, b, |a, b| a.0.total_cmp(&b.0))
}

/// Only debugfs says whether a timer ends turns, but shorter turns make more waits. So this plays
/// the scene both ways, for `length`. Where the run does not tell, the longer turns are the safer guess.
pub fn are_turns_timed(scene: &Scene, rows: &[Observed], length: f64) -> bool {
    const CLEARLY: f64 = 0.4;
    let computes = |&load: &LoadIndex| {
        matches!(
            scene.loads[load].demand,
            Demand::Constant { threads: 1.0.. }
        )
    };
    let computing = Vec::from_iter((0..rows.len()).filter(computes));
    if scene.sharing != Sharing::ByTurns || computing.is_empty() {
        return false;
    }
    let misfit = |times_turns| {
        let mut scene = scene.clone();
        (scene.times_turns, scene.length) = (times_turns, length);
        let play = simulate(&scene);
        let of_load = |&load: &LoadIndex| {
            let (turn, played) = (rows[load].work_per_turn(), &play.loads[load]);
            let played_turn = played.cpu / f64::from(played.turns.max(1));
            // A thread that has a CPU to itself is interrupted by all that the scene leaves out.
            (played_turn.min(0.01) / turn.min(0.01)).ln().abs()
        };
        computing.iter().map(of_load).sum::<f64>() / computing.len() as f64
    };
    misfit(true) + CLEARLY < misfit(false)
}
