//! Works out what requests arriving during one sample would have met. docs/verdicts.md has the method.

use std::sync::LazyLock;
use std::time::Duration;

use super::fold::Delta;
use crate::model::cause::{ByCause, Cause};
use crate::model::histogram::{Bucket, Histogram};
use crate::model::stall::{Delays, Length, Stall};

/// Where the delays of each cause are summed.
pub trait DelaySink {
    fn of(&mut self, cause: Cause) -> &mut Delays;

    /// The arrivals that meet the `whole` of a wait and the `rest` of it, shared among its causes.
    fn meet_parts(&mut self, wait: Option<Length>, whole: f64, rest: f64, parts: &[Part]) {
        for part in parts {
            part.meet(self.of(part.cause), wait, whole, rest);
        }
    }
}

/// One cause's part in all the waits of a sample.
pub struct Part {
    cause: Cause,
    share: f64,
    longest: Option<Length>,
}

impl Part {
    fn meet(&self, delays: &mut Delays, wait: Option<Length>, whole: f64, rest: f64) {
        delays.meet(
            wait.min(self.longest),
            self.share * whole,
            self.share * rest,
        );
    }
}

impl DelaySink for Delays {
    fn of(&mut self, _: Cause) -> &mut Delays {
        self
    }

    /// Most waits are short enough to have any cause, and then their shares come together again.
    fn meet_parts(&mut self, wait: Option<Length>, whole: f64, rest: f64, parts: &[Part]) {
        match parts.iter().all(|part| wait <= part.longest) {
            true => self.meet(wait, whole, rest),
            false => (parts.iter()).for_each(|part| part.meet(self, wait, whole, rest)),
        }
    }
}

impl DelaySink for [Delays; 4] {
    fn of(&mut self, cause: Cause) -> &mut Delays {
        &mut self[cause as usize]
    }
}

/// Adds one sample's delayed arrivals to `delays`, and returns all its arrivals.
pub fn meet(delta: &Delta, elapsed: Duration, delays: &mut impl DelaySink) -> Duration {
    let mut waits = lengths(delta.cgroups.iter().map(|cgroup| &cgroup.waits));
    let mut freezes = lengths(delta.cgroups.iter().map(|cgroup| &cgroup.episodes));
    let throttled = delta.waited[Cause::Throttled].as_secs_f64();
    let queued = delta.waited.total().as_secs_f64() - throttled;
    // A wait counts in the sample in which it ends, however long before that it began.
    let longest = waits.first().map_or(0.0, |wait| wait.seconds);
    let elapsed = elapsed.as_secs_f64().max(longest);

    let mut frozen = delta.throttled_wall.as_secs_f64();
    if freezes.is_empty() && throttled > 0.0 {
        // The episode has not ended yet, so the wait stands in for it.
        frozen = throttled.min(longest);
        freezes.push(Lengths {
            seconds: frozen,
            count: 1.0,
        });
    }
    let freeze_time = time(&freezes);
    if throttled > 0.0 {
        let threads_frozen = throttled * count(&freezes) / freeze_time;
        leave_out_freezes(&mut waits, threads_frozen, queued);
    }

    // An arrival finds its thread running, queued or asleep, in proportion to the time spent so.
    let unfrozen = (elapsed - frozen).max(0.0);
    let runnable = delta.cpu.as_secs_f64() + queued;
    let while_queued = queued * unfrozen / runnable.max(unfrozen);
    let while_asleep = (unfrozen - runnable).max(0.0);
    let while_running = (unfrozen - while_queued - while_asleep).max(0.0);
    let (wait_time, wake_ups) = (time(&waits), count(&waits));
    let catching_up = catching_up(delta, frozen, elapsed).min(while_running);
    // A quota runs out in the middle of some work, and what came for that meets the whole freeze.
    let caught =
        (unfrozen / wake_ups.max(1.0)).min((while_running - catching_up) / count(&freezes));
    for freeze in &freezes {
        // Few wake-ups may just as well be a computation, for which nothing comes.
        let whole = caught.min(freeze.seconds) * freeze.count;
        let rest = (frozen + catching_up) * freeze.time() / freeze_time;
        (delays.of(Cause::Throttled)).meet(Length::of(freeze.seconds), whole, rest);
    }
    let slow_share = meet_slow_wake_ups(delta, while_asleep, delays.of(Cause::Wakeup));
    let causes = [Cause::Own, Cause::Neighbor, Cause::Wakeup];
    let main = causes.into_iter().max_by_key(|&cause| delta.waited[cause]);
    // A slow wake-up onto an idle CPU has no wait, so those take the place of the shortest.
    let mut left = wake_ups * (1.0 - slow_share);
    let (per_wake_up, per_second) = (while_asleep / wake_ups, while_queued / wait_time);
    let parts = Vec::from_iter(causes.into_iter().filter_map(|cause| {
        let waited = delta.waited[cause].as_secs_f64();
        (waited > 0.0 && wait_time > 0.0).then(|| Part {
            cause,
            share: waited / queued,
            // Single waits have no cause, but a minor one cannot have made a wait over its total.
            longest: Length::of(if Some(cause) == main { longest } else { waited }),
        })
    }));
    for wait in waits.iter().filter(|_| !parts.is_empty()) {
        let woken = wait.count.min(left);
        left -= woken;
        let (whole, rest) = (per_wake_up * woken, per_second * wait.time());
        delays.meet_parts(Length::of(wait.seconds), whole, rest, &parts);
    }
    Duration::try_from_secs_f64(frozen + unfrozen).unwrap_or_default()
}

/// For how long it works off what came during its freezes, while more keeps coming. So the delay
/// falls from a freeze's length to nothing over that freeze and this time together.
fn catching_up(delta: &Delta, frozen: f64, elapsed: f64) -> f64 {
    /// A container that seems busier has most likely run on more CPUs than were frozen.
    const BUSIEST: f64 = 0.5;
    let cpus = (delta.throttled.as_secs_f64() / frozen).max(1.0);
    let busy = (delta.cpu.as_secs_f64() / elapsed / cpus).min(BUSIEST);
    frozen * busy / (1.0 - busy)
}

/// Adds the arrivals that wake a thread and meet a long wake-up delay. Returns their share of those.
fn meet_slow_wake_ups(delta: &Delta, while_asleep: f64, delays: &mut Delays) -> f64 {
    /// Every wake-up takes some tens of microseconds.
    const SLOW: f64 = 100e-6;
    let all = lengths(delta.wakeups.iter().map(|it| &it.delays));
    let slow = &all[..all.partition_point(|it| it.seconds >= SLOW)];
    for delay in slow {
        delays.meet_whole(delay.seconds, while_asleep * delay.count / count(&all));
    }
    count(slow) / count(&all).max(1.0)
}

/// One container's arrivals over some time, and what delayed them.
#[derive(Clone, Default)]
pub struct Arrivals {
    all: Duration,
    delayed: [Delays; 4],
}

/// The arrivals that each cause delayed for longer than a budget.
#[derive(Clone, Copy, Default)]
pub struct Late {
    pub by_cause: ByCause,
    /// All arrivals, delayed or not.
    pub of: Duration,
}

impl Late {
    pub fn since(mut self, earlier: Self) -> Self {
        for cause in Cause::ALL {
            self.by_cause[cause] = self.by_cause[cause].saturating_sub(earlier.by_cause[cause]);
        }
        self.of -= earlier.of;
        self
    }
}

impl Arrivals {
    pub fn late(&self, budget: Duration) -> Late {
        let mut by_cause = ByCause::default();
        for (cause, delays) in Cause::ALL.into_iter().zip(&self.delayed) {
            let seconds = delays.longer_than(budget.as_secs_f64());
            by_cause[cause] = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        }
        let of = self.all;
        Late { by_cause, of }
    }

    pub fn add(&mut self, delta: &Delta, elapsed: Duration) {
        self.all += meet(delta, elapsed, &mut self.delayed);
    }

    pub fn merge(&mut self, other: &Self) {
        self.all += other.all;
        for (ours, theirs) in self.delayed.iter_mut().zip(&other.delayed) {
            ours.merge(theirs);
        }
    }

    /// `longest` is exact, and keeps a bucket's width from putting the p99 above it.
    pub fn stall(&self, longest: Duration) -> Stall {
        let mut together = Delays::default();
        let mut by_cause = ByCause::default();
        for (cause, delays) in Cause::ALL.into_iter().zip(&self.delayed) {
            together.merge(delays);
            by_cause[cause] = delays.p99(self.all).min(longest);
        }
        let p99 = together.p99(self.all).min(longest);
        let in_tail = |&cause: &Cause| {
            let delays = &self.delayed[cause as usize];
            (delays.longer_than(p99.as_secs_f64() * 0.9) * 1e9) as u64
        };
        let main_cause = Cause::ALL.into_iter().max_by_key(in_tail);
        Stall {
            p99,
            by_cause,
            main_cause: main_cause.unwrap_or(Cause::Wakeup),
        }
    }
}

/// Some waits or episodes of one length.
#[derive(Clone, Copy)]
struct Lengths {
    seconds: f64,
    count: f64,
}

impl Lengths {
    fn time(&self) -> f64 {
        self.seconds * self.count
    }
}

fn time(lengths: &[Lengths]) -> f64 {
    lengths.iter().map(Lengths::time).sum()
}

fn count(lengths: &[Lengths]) -> f64 {
    lengths.iter().map(|lengths| lengths.count).sum()
}

/// Longest first.
fn lengths<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Vec<Lengths> {
    static SECONDS: LazyLock<Vec<f64>> = LazyLock::new(|| {
        let buckets = (0..=Bucket::LAST.0).map(Bucket);
        buckets.map(|it| it.upper_bound().as_secs_f64()).collect()
    });
    let (seconds, mut lengths) = (&SECONDS[..], Vec::new());
    for histogram in histograms {
        lengths.extend(
            histogram
                .buckets
                .iter()
                .rev()
                .map(|&(bucket, count)| Lengths {
                    seconds: seconds[usize::from(bucket.min(Bucket::LAST).0)],
                    count: count.into(),
                }),
        );
    }
    lengths.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    lengths
}

/// A wait includes the time for which it was frozen. This takes the longest waits to be the frozen
/// ones, and shortens them until all waits add up to the time `queued` for other reasons.
fn leave_out_freezes(waits: &mut [Lengths], threads_frozen: f64, queued: f64) {
    /// Lengths are known only by their bucket.
    const ROUNDING: f64 = 1.1;
    let (mut frozen, mut threads, mut unfrozen_time) = (0, 0.0, time(waits));
    while frozen < waits.len()
        && (threads < threads_frozen.round() || unfrozen_time > queued * ROUNDING)
    {
        threads += waits[frozen].count;
        unfrozen_time -= waits[frozen].time();
        frozen += 1;
    }
    let kept = (queued - unfrozen_time).max(0.0) / time(&waits[..frozen]);
    for wait in &mut waits[..frozen] {
        wait.seconds *= kept.min(1.0);
    }
}
