//! The time of day, which a simulation can set.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// By default, the system's clock.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    ahead: SignedDuration,
}

impl Clock {
    pub fn set_to(now: Timestamp) -> Self {
        Self {
            ahead: now.duration_since(Timestamp::now()),
        }
    }

    pub fn now(self) -> Timestamp {
        Timestamp::now() + self.ahead
    }
}
