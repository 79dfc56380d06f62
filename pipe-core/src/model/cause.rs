//! Why a runnable thread was not running.

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

/// Every instant of a wait has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Inside a throttle episode.
    Throttled,
    /// The same container held the CPU.
    Own,
    /// Anything else held the CPU.
    Neighbor,
    /// The CPU was idle.
    Wakeup,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Throttled, Self::Own, Self::Neighbor, Self::Wakeup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Own => "self",
            Self::Neighbor => "neighbor",
            Self::Wakeup => "wakeup",
        }
    }
}

/// Waiting time, indexed by [`Cause`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByCause([Duration; 4]);

impl ByCause {
    pub fn total(&self) -> Duration {
        self.0.iter().sum()
    }

    /// The cause's part of the total, from 0 to 1.
    pub fn share(&self, cause: Cause) -> f64 {
        ratio(self[cause], self.total())
    }

    pub fn largest(&self) -> Cause {
        let largest = Cause::ALL.into_iter().max_by_key(|&cause| self[cause]);
        largest.unwrap_or(Cause::Wakeup)
    }
}

impl Index<Cause> for ByCause {
    type Output = Duration;

    fn index(&self, cause: Cause) -> &Duration {
        &self.0[cause as usize]
    }
}

impl IndexMut<Cause> for ByCause {
    fn index_mut(&mut self, cause: Cause) -> &mut Duration {
        &mut self.0[cause as usize]
    }
}

impl AddAssign for ByCause {
    fn add_assign(&mut self, other: Self) {
        for cause in Cause::ALL {
            self[cause] += other[cause];
        }
    }
}

/// `part ÷ whole`, and 0 where there is no whole.
pub fn ratio(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() {
        0.0
    } else {
        part.div_duration_f64(whole)
    }
}
