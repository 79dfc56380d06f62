//! Finds the stretches in which one container was harmed, in bounded memory. It asks of each sample
//! what the verdict asks of the whole run. docs/verdicts.md has the rules.

use std::sync::Arc;
use std::time::Duration;

use super::culprits::Culprits;
use super::directory::{OTHER, Renamed};
use super::fold::Delta;
use super::stall::Late;
use crate::model::cause::{ByCause, Cause, ratio};
use crate::model::container::{Container, ContainerId};
use crate::model::incident::{Incident, Incidents};
use crate::model::range::Interval;

/// Harm that returns within this time is the same incident. Samples are not exactly a second long.
const PAUSE: Duration = Duration::from_millis(5500);
/// Less lost time than this is a hiccup, which every container has now and then.
const LEAST_LOST: Duration = Duration::from_millis(100);
const MOST_LISTED: usize = 16;
const MOST_CULPRITS: usize = 32;

/// What is known of a container in one sample, beside its [`Delta`].
#[derive(Clone, Copy)]
pub struct Moment {
    pub during: Interval,
    pub is_merged: bool,
    pub interrupted: Duration,
    /// 0 where they were not counted.
    pub active_threads: u32,
}

#[derive(Clone, Default)]
pub struct IncidentFinder {
    open: Option<Open>,
    /// Each with its culprit, whose name may still change.
    closed: Vec<(Incident, Option<ContainerId>)>,
    unlisted: usize,
}

#[derive(Clone)]
struct Open {
    during: Interval,
    is_merged: bool,
    waited: ByCause,
    /// The arrivals that were delayed for longer than the budget.
    late: ByCause,
    interrupted: Duration,
    longest_wait: Duration,
    culprits: Culprits,
}

impl IncidentFinder {
    pub fn add(&mut self, delta: &Delta, moment: Moment, late: Late) {
        let (waited, elapsed) = (delta.waited.total(), moment.during.length());
        let runnable = delta.cpu + waited;
        let has_work = ratio(runnable, elapsed) >= 0.6 * f64::from(moment.active_threads.max(1));
        let waking: Duration = delta.wakeups.iter().map(|it| it.delay).sum();
        let is_stalled =
            late.by_cause.total() * 100 > late.of && (waited + waking) * 200 >= elapsed;
        let is_slowed = has_work && waited * 10 >= runnable;
        let is_interrupted = has_work && moment.interrupted * 3 >= delta.cpu.max(elapsed / 4);
        if !(is_stalled || is_slowed || is_interrupted) {
            return;
        }

        let longest_wait = delta.cgroups.iter().map(|it| it.waits.max).max();
        let longest_wait = longest_wait.unwrap_or_default();
        // A wait counts in the sample in which it ends, however long before that it began.
        let mut during = moment.during;
        during.start = (during.start).min(during.end - longest_wait);
        if (self.open.as_ref()).is_some_and(|it| it.during.end + PAUSE < during.start) {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| Open {
            during,
            is_merged: false,
            waited: ByCause::default(),
            late: ByCause::default(),
            interrupted: Duration::ZERO,
            longest_wait,
            culprits: Culprits::default(),
        });
        open.during = open.during.join(during);
        open.is_merged |= moment.is_merged;
        open.waited += delta.waited;
        open.longest_wait = open.longest_wait.max(longest_wait);
        if is_stalled {
            open.late += late.by_cause;
            open.waited[Cause::Wakeup] += waking;
        }
        if is_interrupted {
            open.interrupted += moment.interrupted;
        }
        // In a merged sample, `other` may be many small culprits together.
        let is_one = |&(id, _): &_| !(moment.is_merged && id == OTHER);
        (open.culprits).extend(delta.culprits.iter().copied().filter(is_one));
        open.culprits.trim(MOST_CULPRITS);
    }

    /// Takes over what the same container went through under a former name.
    pub fn merge(&mut self, mut other: Self) {
        match self.open {
            None => self.open = other.open,
            Some(_) => other.close(),
        }
        self.unlisted += other.unlisted;
        other.closed.into_iter().for_each(|it| self.list(it));
    }

    pub fn rename_culprit(&mut self, Renamed { from, to }: Renamed) {
        if let Some(open) = &mut self.open {
            let held = open.culprits.remove(from);
            open.culprits.extend(held.map(|held| (to, held)));
        }
        for (_, culprit) in self.closed.iter_mut().filter(|it| it.1 == Some(from)) {
            *culprit = Some(to);
        }
    }

    /// No incident starts before the `window` does.
    pub fn finish(
        mut self,
        window: Interval,
        name: impl Fn(ContainerId) -> Arc<Container>,
    ) -> Incidents {
        self.close();
        self.closed.sort_by_key(|(it, _)| it.during.start);
        let named = |(mut incident, culprit): (Incident, Option<_>)| {
            incident.during.start = incident.during.start.max(window.start);
            incident.culprit = culprit.map(&name);
            incident
        };
        Incidents {
            listed: self.closed.into_iter().map(named).collect(),
            unlisted: self.unlisted,
        }
    }

    fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        let waited = open.waited.total();
        let cause = match open.late.total().is_zero() {
            _ if open.interrupted > waited => None,
            true => Some(open.waited.largest()),
            false => Some(open.late.largest()),
        };
        let culprit = open.culprits.ranked().first().map(|&(id, _)| id);
        let incident = Incident {
            during: open.during,
            cause,
            culprit: None,
            longest_wait: open.longest_wait,
            lost: waited.max(open.interrupted),
            is_merged: open.is_merged,
        };
        if incident.lost >= LEAST_LOST {
            self.list((incident, culprit.filter(|_| cause == Some(Cause::Neighbor))));
        }
    }

    fn list(&mut self, incident: (Incident, Option<ContainerId>)) {
        self.closed.push(incident);
        if self.closed.len() > MOST_LISTED {
            self.closed
                .sort_by_key(|(it, _)| std::cmp::Reverse(it.lost));
            self.closed.pop();
            self.unlisted += 1;
        }
    }
}
