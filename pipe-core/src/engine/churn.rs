//! Which new cgroups have to wait for a series of their own.
//!
//! Every series that is scraped once stays in Prometheus's memory for hours. So while cgroups come
//! fast, a new one is held back until it has lasted, and one that ends sooner counts under an
//! ancestor. This never applies to pods.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::container::ContainerId;

/// This many cgroups in a minute are churn.
const MANY: usize = 100;
const MINUTE: Duration = Duration::from_secs(60);

/// The probation of a cgroup that begins among many. They may all be about to last, so it is short.
const WHILE_MANY_BEGIN: Duration = Duration::from_secs(10);
/// The same while many end before they are this old.
const WHILE_MANY_END: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Churn {
    /// The sum of the samples' durations.
    now: Duration,
    young: FxHashMap<ContainerId, Young>,
    /// How many short-lived cgroups each ancestor has taken in.
    heirs: FxHashMap<ContainerId, usize>,
    beginnings: Latest,
    early_ends: Latest,
}

struct Young {
    began_at: Duration,
    /// Fixed when its first sample ends, so that later churn hides nothing that was there before.
    probation: Option<Duration>,
}

impl Churn {
    pub fn begin(&mut self, id: ContainerId) {
        let (began_at, probation) = (self.now, None);
        self.young.insert(
            id,
            Young {
                began_at,
                probation,
            },
        );
        // The first sample has all that was there before the agent.
        if !self.now.is_zero() {
            self.beginnings.add(self.now);
        }
    }

    pub fn end(&mut self, id: ContainerId) {
        if self.young.contains_key(&id) {
            self.early_ends.add(self.now);
        }
    }

    /// An ancestor takes in a short-lived cgroup. One that has outlived many has lasted.
    pub fn inherit(&mut self, heir: ContainerId) {
        let count = self.heirs.entry(heir).or_default();
        *count += 1;
        if *count >= MANY {
            self.young.remove(&heir);
        }
    }

    /// Ends a sample.
    pub fn pass(&mut self, elapsed: Duration) {
        let probation = self.probation();
        self.now += elapsed;
        self.young.retain(|_, young| {
            young.probation.get_or_insert(probation);
            self.now - young.began_at < WHILE_MANY_END
        });
    }

    pub fn is_heir(&self, id: ContainerId) -> bool {
        self.heirs.contains_key(&id)
    }

    /// One that `has_ended` young is held back in any churn, even if it began before that.
    pub fn holds_back(&self, id: ContainerId, has_ended: bool) -> bool {
        self.young.get(&id).is_some_and(|young| {
            let own = young.probation.unwrap_or_else(|| self.probation());
            let age = self.now - young.began_at;
            age < own || (has_ended && age < self.probation())
        })
    }

    /// That of a cgroup that begins now.
    fn probation(&self) -> Duration {
        if self.early_ends.are_many(self.now) {
            WHILE_MANY_END
        } else if self.beginnings.are_many(self.now) {
            WHILE_MANY_BEGIN
        } else {
            Duration::ZERO
        }
    }

    /// Forgets all but the `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(ContainerId) -> bool) {
        self.young.retain(|&id, _| wanted(id));
        self.heirs.retain(|&id, _| wanted(id));
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.young.len() + self.heirs.len()
    }
}

/// When something last happened, up to [`MANY`] times.
#[derive(Default)]
struct Latest(VecDeque<Duration>);

impl Latest {
    fn add(&mut self, now: Duration) {
        if self.0.len() == MANY {
            self.0.pop_front();
        }
        self.0.push_back(now);
    }

    fn are_many(&self, now: Duration) -> bool {
        self.0.len() == MANY && now - self.0[0] <= MINUTE
    }
}
