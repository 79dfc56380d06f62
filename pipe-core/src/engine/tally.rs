//! One container's sums within a window.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::culprits::Culprits;
use super::directory::{OTHER, Renamed};
use super::fold::Delta;
use super::incidents::{IncidentFinder, Moment};
use super::quota::QuotaReplay;
use super::stall::{Arrivals, Late};
use crate::model::cause::{Cause, ratio};
use crate::model::container::{Container, ContainerId};
use crate::model::counts::Counts;
use crate::model::histogram::{Bucket, Histogram};
use crate::model::incident::Incidents;
use crate::model::snapshot::{Distribution, Row, Stretch, Usage};
use crate::model::spread::Spread;

/// A spike is judged over this long, so that a long calm window does not average it away.
pub const STRETCH: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tally {
    pub culprits: Culprits,
    pub interrupted: Duration,
    pub incidents: IncidentFinder,
    usage: Usage,
    /// Without those of the stretch that is going on.
    arrivals: Arrivals,
    stretch_arrivals: Arrivals,
    stretch_late: Late,
    stretch: Usage,
    stretch_culprits: FxHashMap<ContainerId, Duration>,
    worst_stretch: Option<Stretch>,
    sustained_cores: f64,
    waits: Lengths,
    wakeup_delays: Lengths,
    wakeup_delay: Duration,
    episodes: Lengths,
    throttled: Duration,
    throttled_wall: Duration,
    replay: QuotaReplay,
    waited_spread: Spread,
    throttled_spread: Spread,
}

impl Tally {
    pub fn new(what_if: &[f64]) -> Self {
        Self {
            culprits: Culprits::default(),
            interrupted: Duration::ZERO,
            incidents: IncidentFinder::default(),
            usage: Usage::default(),
            arrivals: Arrivals::default(),
            stretch_arrivals: Arrivals::default(),
            stretch_late: Late::default(),
            stretch: Usage::default(),
            stretch_culprits: FxHashMap::default(),
            worst_stretch: None,
            sustained_cores: 0.0,
            waits: Lengths::default(),
            wakeup_delays: Lengths::default(),
            wakeup_delay: Duration::ZERO,
            episodes: Lengths::default(),
            throttled: Duration::ZERO,
            throttled_wall: Duration::ZERO,
            replay: QuotaReplay::new(what_if),
            waited_spread: Spread::default(),
            throttled_spread: Spread::default(),
        }
    }

    /// With a stall budget, it also looks for incidents.
    pub fn add(&mut self, delta: &Delta, moment: Moment, budget: Option<Duration>) {
        let elapsed = moment.during.length();
        self.stretch_arrivals.add(delta, elapsed);
        if let Some(budget) = budget {
            let late = self.stretch_arrivals.late(budget);
            let earlier = std::mem::replace(&mut self.stretch_late, late);
            self.incidents.add(delta, moment, late.since(earlier));
        }
        if moment.is_merged {
            self.replay.skip(elapsed);
        }
        self.waited_spread.add(delta.waited.total(), elapsed);
        self.throttled_spread.add(delta.throttled_wall, elapsed);
        for usage in [&mut self.usage, &mut self.stretch] {
            usage.cpu += delta.cpu;
            usage.waited += delta.waited;
        }
        self.throttled += delta.throttled;
        self.throttled_wall += delta.throttled_wall;
        for cgroup in &delta.cgroups {
            self.waits.add(&cgroup.waits);
            self.episodes.add(&cgroup.episodes);
        }
        for wakeups in &delta.wakeups {
            self.wakeup_delays.add(&wakeups.delays);
            self.wakeup_delay += wakeups.delay;
        }
        self.culprits.extend(delta.culprits.iter().copied());
        blame(&mut self.stretch_culprits, delta.culprits.iter().copied());
        if moment.is_merged {
            // It may be many small culprits together.
            self.stretch_culprits.remove(&OTHER);
        }
    }

    /// A sample passed in which the container existed, busy or not.
    pub fn pass(&mut self, duration: Duration, slices: impl Iterator<Item = u32>) {
        self.usage.elapsed += duration;
        self.stretch.elapsed += duration;
        slices.for_each(|used| self.replay.add_slice(used));
    }

    pub fn end_stretch(&mut self, ended_at: SystemTime, length: Duration) {
        self.sustained_cores = self.sustained_cores.max(ratio(self.stretch.cpu, length));
        self.close_stretch(ended_at);
    }

    /// Takes over what the same container did under a former name.
    pub fn merge(&mut self, other: Self) {
        for (ours, theirs) in [
            (&mut self.usage, other.usage),
            (&mut self.stretch, other.stretch),
        ] {
            // A restarted container's two names overlap in time.
            ours.elapsed = ours.elapsed.max(theirs.elapsed);
            ours.cpu += theirs.cpu;
            ours.waited += theirs.waited;
        }
        if other
            .worst_stretch
            .is_some_and(|it| self.would_be_worst(&it.usage))
        {
            self.worst_stretch = other.worst_stretch;
        }
        self.sustained_cores = self.sustained_cores.max(other.sustained_cores);
        self.interrupted += other.interrupted;
        self.arrivals.merge(&other.arrivals);
        self.stretch_arrivals.merge(&other.stretch_arrivals);
        self.stretch_late.by_cause += other.stretch_late.by_cause;
        self.stretch_late.of += other.stretch_late.of;
        self.incidents.merge(other.incidents);
        self.waited_spread.merge(other.waited_spread);
        self.throttled_spread.merge(other.throttled_spread);
        self.waits.merge(&other.waits);
        self.wakeup_delays.merge(&other.wakeup_delays);
        self.wakeup_delay += other.wakeup_delay;
        self.episodes.merge(&other.episodes);
        self.throttled += other.throttled;
        self.throttled_wall += other.throttled_wall;
        self.replay.merge(&other.replay);
        self.culprits.extend(other.culprits.iter());
        blame(&mut self.stretch_culprits, other.stretch_culprits);
    }

    /// Returns the waiting for neighbors that turns out to have been for itself.
    pub fn rename_culprit(&mut self, renamed: Renamed, own_id: ContainerId) -> Duration {
        let moved = |held: Option<Duration>| held.map(|held| (renamed.to, held));
        let held = self.culprits.remove(renamed.from);
        self.culprits.extend(moved(held));
        let held = self.stretch_culprits.remove(&renamed.from);
        blame(&mut self.stretch_culprits, moved(held));
        let top = (self.worst_stretch.as_mut()).and_then(|worst| worst.top_culprit.as_mut());
        if let Some((id, _)) = top.filter(|(id, _)| *id == renamed.from) {
            *id = renamed.to;
        }
        self.incidents.rename_culprit(renamed);
        let own = self.culprits.remove(own_id).unwrap_or_default();
        self.usage.waited[Cause::Neighbor] -= own;
        self.usage.waited[Cause::Own] += own;
        own
    }

    pub fn was_active(&self) -> bool {
        !self.usage.runnable().is_zero()
            || self.waits.counts.total() + self.episodes.counts.total() > 0
    }

    /// Without its culprits and incidents, which need names, and without its threads.
    pub fn into_row(
        mut self,
        id: ContainerId,
        container: Arc<Container>,
        caused: Duration,
        ended_at: SystemTime,
    ) -> Row {
        self.close_stretch(ended_at);
        Row {
            id,
            container,
            usage: self.usage,
            stall: self.arrivals.stall(self.longest_delay()),
            interrupted: Some(self.interrupted),
            worst_stretch: self.worst_stretch,
            sustained_cores: self.sustained_cores.max(self.usage.cores()),
            waits: self.waits.distribution(),
            wakeup_delays: Some((self.wakeup_delays.distribution(), self.wakeup_delay)),
            threads: Vec::new(),
            stacks: Arc::default(),
            episodes: self.episodes.distribution(),
            throttled: self.throttled,
            throttled_wall: self.throttled_wall.min(self.usage.elapsed),
            culprits: Vec::new(),
            caused,
            replay: self.replay.result(),
            incidents: Incidents::default(),
            waited_spread: self.waited_spread,
            throttled_spread: self.throttled_spread,
        }
    }

    fn close_stretch(&mut self, ended_at: SystemTime) {
        let usage = std::mem::take(&mut self.stretch);
        let arrivals = std::mem::take(&mut self.stretch_arrivals);
        self.stretch_late = Late::default();
        let top_culprit = (self.stretch_culprits.drain()).max_by_key(|&(id, held)| (held, id));
        self.arrivals.merge(&arrivals);
        if self.would_be_worst(&usage) {
            self.worst_stretch = Some(Stretch {
                ended_at,
                usage,
                stall: arrivals.stall(self.longest_delay()),
                top_culprit,
            });
        }
    }

    fn would_be_worst(&self, stretch: &Usage) -> bool {
        // A merged sample is one stretch however long it is, and must not win by its length.
        let harm = |it: &Usage| ratio(it.waited.total(), it.elapsed.max(STRETCH));
        harm(stretch) > self.worst_stretch.map_or(0.0, |worst| harm(&worst.usage))
    }

    fn longest_delay(&self) -> Duration {
        (self.waits.max.max(self.episodes.max)).max(self.wakeup_delays.max)
    }
}

fn blame(
    culprits: &mut FxHashMap<ContainerId, Duration>,
    more: impl IntoIterator<Item = (ContainerId, Duration)>,
) {
    for (culprit, held) in more {
        *culprits.entry(culprit).or_default() += held;
    }
}

/// Kept by bucket, in a tenth of the room of an HDR histogram, and poured into one when read.
#[derive(Clone, Default)]
struct Lengths {
    counts: Counts,
    max: Duration,
}

impl Lengths {
    fn add(&mut self, histogram: &Histogram) {
        for &(bucket, count) in &histogram.buckets {
            self.counts
                .add(bucket.min(Bucket::LAST).0.into(), count.into());
        }
        self.max = self.max.max(histogram.max);
    }

    fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.max = self.max.max(other.max);
    }

    fn distribution(&self) -> Distribution {
        let buckets: Vec<_> = (self.counts.iter())
            .map(|(index, count)| (Bucket(index as u16), count))
            .collect();
        let mut nanoseconds = hdrhistogram::Histogram::<u64>::new(2).expect("2 digits are valid");
        for &(bucket, count) in &buckets {
            nanoseconds
                .record_n(bucket.upper_bound().as_nanos() as u64, count)
                .expect("the histogram grows to fit");
        }
        let quantile = |q| {
            let middle = nanoseconds.median_equivalent(nanoseconds.value_at_quantile(q));
            Duration::from_nanos(middle).min(self.max)
        };
        Distribution {
            count: nanoseconds.len(),
            p50: quantile(0.5),
            p99: quantile(0.99),
            max: self.max,
            buckets,
        }
    }
}
