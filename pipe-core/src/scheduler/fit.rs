//! Fits what the run does not show of a load's demand to what it does.

use super::demand::{Bursts, infer, never_caught_up};
use super::observed::Observed;
use super::scene::{Demand, LoadIndex, Scene, TARGET};
use super::simulate::simulate;
use crate::model::cause::Cause;

/// Loops that hold each other up tend to fall into step, so that is assumed where both fit as well.
const OUT_OF_STEP: f64 = 0.15;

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
    let (seen, smallest) = (Bursts::as_seen(observed), Bursts::smallest(observed));
    let waited = observed.usage.waited.total().as_secs_f64() / observed.elapsed();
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
        for factor in [8.0_f64, 2.8, 1.7, 1.3].into_iter().filter(|_| has_sizes) {
            for size in [near.1.size * factor, near.1.size / factor] {
                let size = size.max(smallest * f64::from(width)).min(1.0);
                let tried = Bursts { size, width };
                near = std::cmp::min_by(near, (misfit(tried), tried), |a, b| a.0.total_cmp(&b.0));
            }
        }
        best = std::cmp::min_by(best, near, |a, b| a.0.total_cmp(&b.0));
    }
    scene.loads[load].demand = infer(observed, best.1, repeats);
}
