//! One container's counters, from its first activity until it leaves the scrape.

use std::sync::Arc;
use std::time::Duration;

use super::fold::Delta;
use super::ranking::{Blame, Ranking};
use super::stall::meet;
use crate::model::cause::{ByCause, Cause, ratio};
use crate::model::container::Container;
use crate::model::counts::Counts;
use crate::model::histogram::{Bucket, Histogram};
use crate::model::metrics::{CulpritName, Totals};
use crate::model::sample::SLICE;
use crate::model::scale::Scale;
use crate::model::stall::Delays;

/// How long a pod's cgroup is held back while its name is awaited.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scraped {
    Never,
    InPart,
    InFull,
}

pub struct Series {
    totals: Arc<Totals>,
    /// What its victims call it, once it is published.
    pub as_culprit: Option<Arc<CulpritName>>,
    pub scraped: Scraped,
    pub finished_for: Option<Duration>,
    /// Waiting that it caused in the current sample.
    pub causing: Duration,
    age: Duration,
    ranking: Ranking,
    /// An episode counts when it ends, but its wall time is paid out no faster than time passes.
    wall_owed: Duration,
}

impl Series {
    pub fn new(container: Arc<Container>) -> Self {
        let totals = Totals {
            container,
            finished: false,
            cpu: Duration::ZERO,
            waits: Counts::default(),
            waited: ByCause::default(),
            arrivals: Duration::ZERO,
            stalls: Delays::default(),
            interrupted: Duration::ZERO,
            wakeup_delays: None,
            culprits: Vec::new(),
            other_culprits: Duration::ZERO,
            caused: Duration::ZERO,
            episodes: Counts::default(),
            throttled: Duration::ZERO,
            throttled_wall: Duration::ZERO,
            bursts: Counts::default(),
            cpu_in_bursts: Duration::ZERO,
        };
        Self {
            totals: Arc::new(totals),
            as_culprit: None,
            scraped: Scraped::Never,
            finished_for: None,
            causing: Duration::ZERO,
            age: Duration::ZERO,
            ranking: Ranking::default(),
            wall_owed: Duration::ZERO,
        }
    }

    pub fn container(&self) -> &Container {
        &self.totals.container
    }

    pub fn is_published(&self) -> bool {
        !self.container().awaits_name() || self.age >= PATIENCE
    }

    pub fn has_finished_for(&self, time: Duration) -> bool {
        self.finished_for >= Some(time)
    }

    pub fn scrape(&mut self) -> Arc<Totals> {
        self.scraped = Scraped::InFull;
        let ranked = self.ranking.totals();
        let culprits = Vec::from_iter(ranked.map(|(name, held)| (name.clone(), held)));
        if culprits != self.totals.culprits {
            Arc::make_mut(&mut self.totals).culprits = culprits;
        }
        self.totals.clone()
    }

    pub fn describe(&mut self, container: &Arc<Container>) {
        if !Arc::ptr_eq(&self.totals.container, container) {
            Arc::make_mut(&mut self.totals).container = container.clone();
        }
    }

    /// `blame` leaves out the culprits that have no name to go by.
    pub fn add(&mut self, delta: &Delta, blame: Vec<Blame>, elapsed: Duration) {
        let named: Duration = blame.iter().map(|&(_, held)| held).sum();
        let unranked = self.ranking.add(blame, elapsed);
        self.wall_owed += delta.throttled_wall;
        let totals = self.change();
        totals.cpu += delta.cpu;
        totals.waited += delta.waited;
        totals.arrivals += meet(delta, elapsed, &mut totals.stalls);
        totals.other_culprits += delta.waited[Cause::Neighbor] - named + unranked;
        totals.throttled += delta.throttled;
        for cgroup in &delta.cgroups {
            coarsen(&cgroup.waits, &mut totals.waits);
            coarsen(&cgroup.episodes, &mut totals.episodes);
        }
        for wakeups in &delta.wakeups {
            let (counts, sum) = totals.wakeup_delays.get_or_insert_default();
            coarsen(&wakeups.delays, counts);
            *sum += wakeups.delay;
        }
    }

    pub fn add_interrupted(&mut self, time: Duration) {
        self.change().interrupted += time;
    }

    /// Stands in for [`Self::add`] in a sample in which it neither ran nor waited.
    pub fn rest(&mut self, elapsed: Duration) {
        self.ranking.add(Vec::new(), elapsed);
    }

    /// Ends a sample. `slices` is `None` once it has no cgroup.
    pub fn pass(&mut self, elapsed: Duration, slices: Option<impl Iterator<Item = u32>>) {
        self.age += elapsed;
        let wall = self.wall_owed.min(elapsed);
        self.wall_owed -= wall;
        let caused = std::mem::take(&mut self.causing);
        let finished = slices.is_none();
        // The sample in which it finished does not count, however long the agent was held up.
        self.finished_for =
            finished.then(|| self.finished_for.map_or(Duration::ZERO, |t| t + elapsed));
        if !(wall + caused).is_zero() {
            let totals = self.change();
            totals.throttled_wall += wall;
            totals.caused += caused;
        }

        let totals = Arc::make_mut(&mut self.totals);
        totals.finished = finished;
        for micros in slices.into_iter().flatten() {
            let used = Duration::from_micros(micros.into());
            let bucket = match micros {
                0 => 0,
                _ => Scale::CORES.bucket_of(ratio(used, SLICE)),
            };
            totals.bursts.add(bucket, 1);
            totals.cpu_in_bursts += used;
        }
    }

    /// Takes over the figures of a series that nobody has seen.
    pub fn absorb(&mut self, unseen: Self) {
        let theirs = &unseen.totals;
        let unranked = self.ranking.absorb(&unseen.ranking);
        let named: Duration = unseen.ranking.totals().map(|(_, held)| held).sum();
        // `other` takes in many at once, whose wall times overlap.
        self.wall_owed = self.wall_owed.max(theirs.throttled_wall + unseen.wall_owed);
        let ours = self.change();
        ours.cpu += theirs.cpu;
        ours.waits.merge(&theirs.waits);
        ours.waited += theirs.waited;
        ours.arrivals += theirs.arrivals;
        ours.stalls.merge(&theirs.stalls);
        ours.interrupted += theirs.interrupted;
        if let Some((their_counts, their_sum)) = &theirs.wakeup_delays {
            let (counts, sum) = ours.wakeup_delays.get_or_insert_default();
            counts.merge(their_counts);
            *sum += *their_sum;
        }
        ours.other_culprits += theirs.waited[Cause::Neighbor] - named + unranked;
        ours.caused += theirs.caused;
        ours.episodes.merge(&theirs.episodes);
        ours.throttled += theirs.throttled;
        ours.bursts.merge(&theirs.bursts);
        ours.cpu_in_bursts += theirs.cpu_in_bursts;
    }

    fn change(&mut self) -> &mut Totals {
        if self.scraped == Scraped::InFull {
            self.scraped = Scraped::InPart;
        }
        Arc::make_mut(&mut self.totals)
    }
}

fn coarsen(fine: &Histogram, coarse: &mut Counts) {
    for &(bucket, count) in &fine.buckets {
        let index = bucket.0.div_ceil(1 << (Bucket::SCHEMA - Scale::SCHEMA));
        coarse.add(index.into(), count.into());
    }
}
