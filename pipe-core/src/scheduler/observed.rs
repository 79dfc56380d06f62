//! What one row did in the seconds that a model is fitted to. Times are in seconds.

use std::time::Duration;

use crate::model::cause::Cause;
use crate::model::excerpt::{Excerpt, RowSecond, Second, ThreadCounts};
use crate::model::sample::SLICE;
use crate::model::snapshot::{Row, Usage};

/// A thread that is runnable for this share of the time loses throughput when it waits.
const BUSY: f64 = 0.6;
/// A thread may sleep this often while it starts, for its files and for other threads.
const SLEEPS_TO_START: u64 = 500;

/// Some seconds, without the slices at either end in which one row had not started or had ended.
pub struct Span<'a> {
    seconds: Vec<&'a Second>,
    slices_before: usize,
    slices_after: usize,
}

impl<'a> Span<'a> {
    pub fn of(row: &Row, mut seconds: Vec<&'a Second>, excerpt: &Excerpt) -> Self {
        let mut own = excerpt.rows.get(&row.id).map_or(&[][..], |it| &it.seconds);
        // A row that starts at the end of a second may first run in the next.
        if let [first, next, ..] = own
            && let [start, _, ..] = seconds[..]
            && start.number == first.number
            && first.cpu.is_zero()
            && !next.cpu.is_zero()
        {
            seconds.remove(0);
            own = &own[1..];
        }
        let used = |second: Option<&&Second>, own: Option<&RowSecond>| {
            let own = own.filter(|own| Some(own.number) == second.map(|it| it.number));
            own.map_or(Vec::new(), |own| own.cpu_slices.to_vec())
        };
        let (first, last) = (
            used(seconds.first(), own.first()),
            used(seconds.last(), own.last()),
        );
        // A row that is frozen at the end is still there.
        let was_frozen = own.last().is_some_and(|it| !it.throttled_wall.is_zero());
        let idle_at_end = last.iter().rev().position(|&it| it > 0).unwrap_or(0);
        Self {
            slices_before: first.iter().position(|&it| it > 0).unwrap_or(0),
            slices_after: if was_frozen && idle_at_end <= 2 {
                0
            } else {
                idle_at_end
            },
            seconds,
        }
    }
}

pub struct Observed<'a> {
    pub row: &'a Row,
    pub seconds: Vec<(&'a Second, Option<&'a RowSecond>)>,
    /// The slices left out at the start and at the end.
    ends: (usize, usize),
    pub usage: Usage,
    pub frozen: f64,
    /// How many threads share its work.
    pub threads: u32,
    /// How often they went to sleep, where that is known.
    pub sleeps: Option<f64>,
    /// Whether its busiest threads ran out of work at some time in the run, or have slept more often
    /// in their lives than a program does to start. A computation does neither.
    pub takes_requests: bool,
    /// Bounds the time that a play takes. Smaller jobs are merged, which leaves their sum the same.
    pub most_jobs_per_second: f64,
}

impl<'a> Observed<'a> {
    pub fn new(
        row: &'a Row,
        span: &Span<'a>,
        excerpt: &'a Excerpt,
        most_jobs_per_second: f64,
    ) -> Self {
        let own = excerpt.rows.get(&row.id).map_or(&[][..], |it| &it.seconds);
        let find = |second: &Second| own.binary_search_by_key(&second.number, |it| it.number);
        let seconds: Vec<_> = (span.seconds.iter())
            .map(|&second| (second, find(second).ok().map(|at| &own[at])))
            .collect();
        let (mut usage, mut frozen) = (Usage::default(), Duration::ZERO);
        let (mut sleeps, mut cpu_counted) = (0.0, Duration::ZERO);
        for (second, own) in &seconds {
            usage.elapsed += second.duration;
            let Some(own) = own else { continue };
            usage.cpu += own.cpu;
            usage.waited += own.waited;
            frozen += own.throttled_wall;
            if let Some(threads) = own.threads {
                sleeps += threads.sleeps as f64;
                cpu_counted += own.cpu;
            }
        }
        let ends = (span.slices_before, span.slices_after);
        usage.elapsed = usage
            .elapsed
            .saturating_sub(SLICE * (ends.0 + ends.1) as u32);
        let threads = excerpt.rows.get(&row.id).and_then(|it| it.threads.as_ref());
        let counted = usual_threads(seconds.iter().filter_map(|(_, own)| *own), |it| it.active);
        // Threads that live for less than a second are not counted, but their waiting tells.
        let runnable = usage.runnable().as_secs_f64() / usage.elapsed.as_secs_f64().max(1e-3);
        let frozen_at_once = usage.waited[Cause::Throttled].div_duration_f64(frozen);
        let inferred = match (counted, frozen.is_zero()) {
            (Some(counted), _) if runnable < 1.5 * f64::from(counted) => 0.0,
            (Some(_), _) | (None, true) => (runnable - 0.2).ceil(),
            (None, false) => (runnable - 0.2).ceil().max(frozen_at_once.round()),
        };
        Self {
            row,
            seconds,
            ends,
            usage,
            most_jobs_per_second,
            takes_requests: row.threads.first().is_some_and(|it| it.have_all_slept)
                || threads
                    .is_some_and(|it| it.sleeps_ever > SLEEPS_TO_START * u64::from(it.active)),
            frozen: frozen.as_secs_f64(),
            threads: counted.unwrap_or(0).max(inferred as u32).clamp(1, 4096),
            sleeps: (!cpu_counted.is_zero())
                .then(|| sleeps * usage.cpu.div_duration_f64(cpu_counted)),
        }
    }

    pub fn elapsed(&self) -> f64 {
        self.usage.elapsed.as_secs_f64().max(1e-3)
    }

    /// That of its slices, which is about the time elapsed.
    pub fn length(&self) -> f64 {
        self.slices().map(|it| it.0.len()).sum::<usize>() as f64 * Self::SLICE
    }

    /// Never zero, so that waiting can be measured against it.
    pub fn cpu(&self) -> f64 {
        self.usage.cpu.as_secs_f64().max(1e-6)
    }

    pub fn throttled(&self) -> f64 {
        self.usage.waited[Cause::Throttled].as_secs_f64()
    }

    /// The waiting that was not for a quota.
    pub fn queued(&self) -> f64 {
        self.usage.waited.total().as_secs_f64() - self.throttled()
    }

    /// What it ran, and what its neighbors kept it from running.
    pub fn wanted(&self) -> Duration {
        self.usage.cpu + self.usage.waited[Cause::Neighbor]
    }

    pub fn runnable_threads(&self) -> f64 {
        self.usage.runnable().as_secs_f64() / self.elapsed()
    }

    /// How many threads always had work, in four of five seconds that the row lasted through.
    pub fn saturated_threads(&self) -> u32 {
        let is_idle = |slice: Option<&u32>| slice.is_none_or(|&used| used == 0);
        let mut own = Vec::from_iter(self.seconds.iter().filter_map(|(_, own)| *own));
        if own.len() > 1 && is_idle(own[0].cpu_slices.first()) {
            own.remove(0);
        }
        if own.len() > 1 {
            own.pop_if(|last| is_idle(last.cpu_slices.last()));
        }
        let counts = own.iter().filter_map(|it| it.threads);
        let mut saturated: Vec<_> = counts.map(|it| it.saturated).collect();
        saturated.sort_unstable();
        saturated.get(saturated.len() / 5).copied().unwrap_or(0)
    }

    /// What its busiest group of threads ran in each second, and how often that slept.
    pub fn rounds(&self) -> impl Iterator<Item = (f64, f64)> {
        let rounds = self.seconds.iter().filter_map(|(_, own)| (*own)?.rounds);
        rounds.map(|(cpu, sleeps)| (cpu.as_secs_f64(), f64::from(sleeps)))
    }

    /// The CPU time that a thread uses between two sleeps.
    pub fn work_per_wake_up(&self) -> f64 {
        match self.sleeps {
            Some(sleeps) => self.cpu() / sleeps.max(1.0),
            None => self.work_per_turn(),
        }
    }

    /// The same between two waits, over the whole run.
    pub fn work_per_turn(&self) -> f64 {
        self.row.usage.cpu.as_secs_f64() / self.row.waits.count.max(1) as f64
    }

    /// The same for one job. A busy thread finds the next job waiting, and does several at a time.
    pub fn work_per_job(&self) -> f64 {
        let busy = self.runnable_threads() / f64::from(self.threads);
        self.work_per_wake_up() * (1.0 - busy).max(0.25)
    }

    /// The CPU time in each slice of each second.
    pub fn slices(&self) -> impl Iterator<Item = (Vec<f64>, Option<&RowSecond>)> {
        self.seconds.iter().enumerate().map(|(at, &(second, own))| {
            let count = usize::from(second.slices);
            let used = own.iter().flat_map(|own| &own.cpu_slices);
            let mut slices: Vec<_> = used.map(|&micros| f64::from(micros) / 1e6).collect();
            slices.resize(count, 0.0);
            if at + 1 == self.seconds.len() {
                slices.truncate(count.saturating_sub(self.ends.1));
            }
            if at == 0 {
                slices.drain(..self.ends.0.min(slices.len()));
            }
            (slices, own)
        })
    }

    pub const SLICE: f64 = SLICE.as_secs_f64();
}

/// Whether its threads were runnable most of the time, so that what they waited was work not done.
pub fn always_has_work(row: &Row, usage: &Usage, excerpt: &Excerpt) -> bool {
    let seconds = || {
        excerpt
            .rows
            .get(&row.id)
            .into_iter()
            .flat_map(|it| &it.seconds)
    };
    let threads = usual_threads(seconds(), |it| it.active).unwrap_or(1);
    let runnable = usage.runnable().div_duration_f64(usage.elapsed);
    let runnable = runnable.max(runnable_while_it_lasted(row, excerpt).unwrap_or(0.0));
    let has_saturated = usual_threads(seconds(), |it| it.saturated) > Some(0);
    runnable >= BUSY * f64::from(threads.max(1)) || has_saturated && runnable >= BUSY
}

/// How long a thread waited, on average, from one sleep to the next. `None` if sleeps are unknown.
pub fn waited_per_wake_up(row: &Row, excerpt: &Excerpt) -> Option<Duration> {
    let seconds = excerpt.rows.get(&row.id)?.seconds.iter();
    let counted = seconds.filter_map(|it| Some((it.waited.total(), it.threads?.sleeps)));
    let (waited, sleeps) = counted.reduce(|sum, it| (sum.0 + it.0, sum.1.saturating_add(it.1)))?;
    waited.checked_div(sleeps.max(1).try_into().ok()?)
}

/// Its runnable threads from the first slice in which it ran to the last, since a job may fill only
/// a part of the run. `None` if that was just a moment.
fn runnable_while_it_lasted(row: &Row, excerpt: &Excerpt) -> Option<f64> {
    let own = &excerpt.rows.get(&row.id)?.seconds;
    let (first, last) = (own.first()?, own.last()?);
    let lasted = |second: &&Second| (first.number..=last.number).contains(&second.number);
    let seconds: Vec<_> = excerpt.seconds.iter().filter(lasted).collect();
    let span = Span::of(row, seconds, excerpt);
    let slices: usize = span.seconds.iter().map(|it| usize::from(it.slices)).sum();
    // It had only a part of its first slice, and of its last.
    let slices = slices.checked_sub(span.slices_before + span.slices_after + 1);
    let slices = slices.filter(|&it| it >= 2)?;
    let runnable: Duration = own.iter().map(|it| it.cpu + it.waited.total()).sum();
    Some(runnable.as_secs_f64() / (slices as f64 * Observed::SLICE))
}

/// The median, over the seconds in which threads were counted.
fn usual_threads<'a>(
    seconds: impl Iterator<Item = &'a RowSecond>,
    count: impl Fn(ThreadCounts) -> u32,
) -> Option<u32> {
    let mut counts: Vec<_> = seconds.filter_map(|it| it.threads).map(count).collect();
    counts.sort_unstable();
    counts.get(counts.len() / 2).copied()
}
