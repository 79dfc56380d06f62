//! How much CPU each cgroup would use in a period, if no quota over the target ever ran out.

use crate::scheduler::{GroupIndex, Scene, TARGET, simulate};

/// For each guess at the demand and each group, the cores used in each period, in rising order.
pub struct Needs(Vec<Vec<Vec<f64>>>);

impl Needs {
    /// A demand that is known has one scene.
    pub fn under(guesses: impl IntoIterator<Item = Scene>) -> Self {
        Self(guesses.into_iter().map(use_without_quotas).collect())
    }

    /// The limit that is enough in this share of the periods, under half of the guesses.
    pub fn likely(&self, group: GroupIndex, periods: f64) -> f64 {
        let mut limits = Vec::from_iter(self.0.iter().map(|it| quantile(&it[group], periods)));
        limits.sort_by(f64::total_cmp);
        quantile(&limits, 0.5)
    }
}

fn use_without_quotas(mut scene: Scene) -> Vec<Vec<f64>> {
    for group in scene.quotas_over(TARGET) {
        let settings = &mut scene.groups[group].settings;
        settings.quota = Some(settings.period.saturating_mul(100_000));
    }
    let mut used = simulate(&scene).use_by_period;
    used.iter_mut().for_each(|it| it.sort_by(f64::total_cmp));
    used
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let at = (sorted.len() as f64 * share) as usize;
    sorted.get(at).or(sorted.last()).copied().unwrap_or(0.0)
}
