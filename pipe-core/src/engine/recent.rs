//! The last few seconds of one node, for a view that slides.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::window::Window;
use crate::model::identity::{CgroupId, Description};
use crate::model::node::Node;
use crate::model::sample::Sample;
use crate::model::snapshot::Snapshot;

/// Ten samples, each a hair over or under a second long.
const LENGTH: Duration = Duration::from_millis(9500);

pub struct Recent {
    node: Node,
    /// As they were before the oldest sample.
    names: BTreeMap<CgroupId, Description>,
    samples: VecDeque<Sample>,
}

impl Recent {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            names: BTreeMap::new(),
            samples: VecDeque::new(),
        }
    }

    pub fn add(&mut self, sample: Sample) {
        self.samples.push_back(sample);
        while self
            .samples
            .iter()
            .skip(1)
            .map(|s| s.duration)
            .sum::<Duration>()
            >= LENGTH
            && let Some(oldest) = self.samples.pop_front()
        {
            self.names.extend(oldest.described);
            for id in &oldest.removed {
                self.names.remove(id);
            }
        }
    }

    /// Sums the samples anew, so the figures are those that `profile` would give.
    pub fn snapshot(&self) -> Snapshot {
        let mut window = Window::new(self.node.clone(), &[]);
        let mut samples = self.samples.iter();
        if let Some(mut oldest) = samples.next().cloned() {
            oldest.described.splice(..0, self.names.clone());
            window.add(&oldest);
        }
        samples.for_each(|sample| window.add(sample));
        window.snapshot()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::fixtures::{node, run};

    #[test]
    fn old_seconds_leave_but_their_names_stay() {
        let mut recent = Recent::new(node("n1"));
        run(0, 35).into_iter().for_each(|sample| recent.add(sample));
        let snapshot = recent.snapshot();
        let throttled = snapshot.rows.iter().find(|row| row.episodes.count > 0);
        assert_eq!(throttled.unwrap().episodes.count, 100);
        assert_eq!(throttled.unwrap().container.label(), "shop/cart-2/app");
        assert_eq!(recent.names.len(), 5);
    }
}
