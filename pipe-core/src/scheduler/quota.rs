//! One group's quota during a play.

use super::scene::{GroupIndex, INSTANT, Scene, TARGET};

/// The CPUs keep about this much unused quota from one period to the next, even with no burst.
const KEPT_BY_CPUS: f64 = 0.002;

pub struct Quota {
    pub group: GroupIndex,
    quota: f64,
    burst: f64,
    period: f64,
    left: f64,
    /// The cores that are being used under it.
    pub drain: f64,
    refills_at: f64,
    used: f64,
    was_used: bool,
    pub use_by_period: Vec<f64>,
}

impl Quota {
    pub fn new(scene: &Scene, group: GroupIndex) -> Option<Self> {
        let settings = scene.groups[group].settings;
        let quota = settings.quota?.as_secs_f64();
        let burst = settings.burst.unwrap_or_default().as_secs_f64();
        // The kernel allows no shorter period.
        let period = settings.period.as_secs_f64().max(0.001);
        // Periods over the target begin with its slices. When the others begin is luck, and it
        // decides whose threads are released together.
        let phase = match scene.contains(group, TARGET) {
            true => 1.0,
            false => fastrand::Rng::with_seed(scene.luck ^ (group as u64) << 32).f64(),
        };
        Some(Self {
            group,
            quota,
            burst,
            period,
            left: quota + burst,
            drain: 0.0,
            refills_at: period * phase,
            used: 0.0,
            was_used: false,
            use_by_period: Vec::new(),
        })
    }

    pub fn is_spent(&self) -> bool {
        self.left <= INSTANT
    }

    pub fn is_due(&self, now: f64) -> bool {
        self.refills_at <= now + INSTANT
    }

    /// Says whether the kernel counts the period that ends. It stops its timer after an idle one.
    pub fn refill(&mut self) -> bool {
        let used = std::mem::take(&mut self.used);
        let counts = std::mem::replace(&mut self.was_used, used > 0.0) || used > 0.0;
        if counts {
            self.use_by_period.push(used / self.period);
        }
        self.left = self.quota + self.left.clamp(0.0, self.burst + KEPT_BY_CPUS);
        self.refills_at += self.period;
        counts
    }

    pub fn until_next_event(&self, now: f64) -> f64 {
        match self.drain > 0.0 {
            true => (self.refills_at - now).min(self.left / self.drain),
            false => self.refills_at - now,
        }
    }

    pub fn pass(&mut self, step: f64) {
        self.left -= self.drain * step;
        self.used += self.drain * step;
    }
}
