//! For how long each neighbor held one container up, in bounded memory.
//!
//! Given time, every container of a node delays every other, which makes millions of pairs on a
//! large one. So a list that is too long drops its lesser quarter, as in lossy counting (Manku and
//! Motwani, 2002). A culprit that comes back starts again from nothing, so its time is a minimum.
//! It falls short by at most the victim's waiting for neighbors, divided by the number kept.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::model::container::ContainerId;

#[derive(Clone, Default)]
pub struct Culprits {
    /// In rising order of id. A snapshot shares it rather than copy it.
    entries: Arc<Vec<Blamed>>,
    /// The most seconds that a culprit which is not listed can have caused.
    most_dropped: f32,
}

/// Kept to 16 bytes.
#[derive(Clone, Copy)]
struct Blamed {
    /// A window runs out of memory long before it has four billion containers.
    id: u32,
    /// The seconds that it may have caused before it was listed. They count towards its place, or
    /// no newcomer could outlast those that have been adding up for hours.
    head_start: f32,
    nanoseconds: u64,
}

impl Blamed {
    fn most_seconds(&self) -> f32 {
        self.head_start + self.nanoseconds as f32 / 1e9
    }
}

impl Culprits {
    pub fn add(&mut self, culprit: ContainerId, held: Duration) {
        let (id, nanoseconds) = (culprit.0 as u32, held.as_nanos() as u64);
        let (found, entries) = (self.find(culprit), Arc::make_mut(&mut self.entries));
        match found {
            Ok(at) => entries[at].nanoseconds = entries[at].nanoseconds.saturating_add(nanoseconds),
            Err(at) => {
                let head_start = self.most_dropped;
                entries.insert(
                    at,
                    Blamed {
                        id,
                        head_start,
                        nanoseconds,
                    },
                );
            }
        }
    }

    pub fn remove(&mut self, culprit: ContainerId) -> Option<Duration> {
        let at = self.find(culprit).ok()?;
        let entry = Arc::make_mut(&mut self.entries).remove(at);
        Some(Duration::from_nanos(entry.nanoseconds))
    }

    /// Drops the least to blame if there are more than `most`.
    pub fn trim(&mut self, most: usize) {
        if self.entries.len() <= most {
            return;
        }
        let (entries, kept) = (Arc::make_mut(&mut self.entries), most / 4 * 3);
        entries.select_nth_unstable_by(kept, |a, b| b.most_seconds().total_cmp(&a.most_seconds()));
        self.most_dropped = self.most_dropped.max(entries[kept].most_seconds());
        entries.truncate(kept);
        entries.shrink_to(most * 2);
        entries.sort_unstable_by_key(|entry| entry.id);
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContainerId, Duration)> {
        (self.entries.iter()).map(|it| {
            (
                ContainerId(it.id.into()),
                Duration::from_nanos(it.nanoseconds),
            )
        })
    }

    /// Most to blame first.
    pub fn ranked(&self) -> Vec<(ContainerId, Duration)> {
        let mut ranked = Vec::from_iter(self.iter());
        ranked.sort_unstable_by_key(|&(id, held)| (Reverse(held), id));
        ranked
    }

    fn find(&self, culprit: ContainerId) -> Result<usize, usize> {
        (self.entries).binary_search_by_key(&culprit.0, |entry| entry.id.into())
    }
}

impl Extend<(ContainerId, Duration)> for Culprits {
    fn extend<I: IntoIterator<Item = (ContainerId, Duration)>>(&mut self, more: I) {
        more.into_iter().for_each(|(id, held)| self.add(id, held));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_late_culprit_no_worse_each_second_than_the_noise_is_found() {
        let (mut culprits, mut truth) = (Culprits::default(), BTreeMap::<_, Duration>::new());
        let late = ContainerId(5000);
        for second in 0..20_000 {
            let noise = (0..5).map(|n| ContainerId((second * 5 + n) * 7919 % 2500));
            for culprit in noise.chain((second >= 18_000).then_some(late)) {
                culprits.add(culprit, Duration::from_millis(1));
                *truth.entry(culprit).or_default() += Duration::from_millis(1);
            }
            culprits.trim(128);
            assert!(culprits.entries.len() <= 128);
        }
        assert_eq!(culprits.ranked()[0].0, late);
        let (listed, error) = (
            BTreeMap::from_iter(culprits.iter()),
            truth.values().sum::<Duration>() / 96,
        );
        for (culprit, &held) in &truth {
            let counted = listed.get(culprit).copied().unwrap_or_default();
            assert!(counted <= held && held <= counted + error, "{culprit:?}");
        }
    }
}
