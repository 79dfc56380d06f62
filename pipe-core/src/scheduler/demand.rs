//! From what a row got to what it wanted.

use std::ops::Range;

use super::guess::{self, Guess};
use super::observed::Observed;
use super::scene::{Demand, Job};

/// The shape of the work that arrived in the seconds in which a quota flattened it.
#[derive(Clone, Copy, Debug)]
pub struct Bursts {
    pub size: f64,
    /// How many threads work on each at once.
    pub width: u32,
}

impl Bursts {
    pub const SMALLEST: f64 = 1e-4;

    /// The first guess: each wake-up brings one job for one thread.
    pub fn as_seen(observed: &Observed) -> Self {
        Self {
            size: observed.work_per_job().clamp(Self::SMALLEST, 0.2),
            width: 1,
        }
    }
}

/// Jobs are laid out `repeats` times over, each time at other random instants.
pub fn infer(observed: &Observed, bursts: Bursts, repeats: u32) -> Demand {
    if let Some(paced) = paced(observed, bursts.width > 1) {
        return paced;
    }
    let threads = observed.threads;
    if guess::is_needed(observed) {
        return Guess::UNTRIED.demand(observed, observed.length() * f64::from(repeats));
    }
    if never_caught_up(observed) {
        let runnable = observed.runnable_threads();
        let all = runnable > 0.9 * f64::from(threads);
        return Demand::Constant {
            threads: if all { threads.into() } else { runnable },
        };
    }
    jobs(observed, repeats, |now, random, jobs| {
        lay_out(observed, bursts, now, random, jobs);
    })
}

/// `add` adds the jobs of one pass over the row's seconds, and moves the time on.
pub fn jobs(
    observed: &Observed,
    repeats: u32,
    mut add: impl FnMut(&mut f64, &mut fastrand::Rng, &mut Vec<Job>),
) -> Demand {
    let mut random = fastrand::Rng::with_seed(observed.row.id.0);
    let (mut jobs, mut now) = (Vec::new(), 0.0);
    (0..repeats).for_each(|_| add(&mut now, &mut random, &mut jobs));
    jobs.sort_by(|a, b| a.arrives.total_cmp(&b.arrives));
    let busiest = observed.slices().flat_map(|(slices, _)| slices);
    let at_once = (busiest.fold(0.0, f64::max) / Observed::SLICE - 0.05).ceil();
    Demand::Jobs {
        threads: observed.threads.max(at_once as u32),
        jobs: jobs.into(),
    }
}

/// Whether most of its work was done by threads that always had more.
pub fn never_caught_up(observed: &Observed) -> bool {
    let runnable = observed.runnable_threads();
    let is_saturated = runnable > 0.95 * f64::from(observed.threads)
        || f64::from(observed.saturated_threads()) > runnable / 2.0;
    is_saturated && paced(observed, false).is_none()
}

/// `None` unless its threads sleep regularly, and do the same work each time. Where the run is too
/// short to tell, they must use the CPU evenly or hardly ever rest. Work that arrives by itself
/// would do the latter only if it happened to match what it was given.
fn paced(observed: &Observed, in_step: bool) -> Option<Demand> {
    let (threads, sleeps) = (f64::from(observed.threads), observed.sleeps?);
    let asleep = (threads - observed.runnable_threads()) * observed.elapsed();
    let thread_time = threads * observed.elapsed();
    let is_loop = match works_in_equal_rounds(observed) {
        Some(true) => true,
        Some(false) => is_steady(observed) && observed.usage.wait_ratio() < 0.1,
        None => is_steady(observed) || asleep < 0.12 * thread_time,
    };
    if sleeps < 1.5 * thread_time || asleep < 0.02 * thread_time || !is_loop {
        return None;
    }
    let merged = (sleeps / observed.elapsed() / observed.most_jobs_per_second).max(1.0);
    let (work, sleep) = (observed.cpu() / sleeps * merged, asleep / sleeps * merged);
    (merged == 1.0 || work + sleep < Observed::SLICE / 2.0).then_some(Demand::Paced {
        threads: observed.threads,
        work,
        sleep,
        in_step,
    })
}

/// Whether each second's CPU time is its sleeps times one amount, more likely than the varying
/// amounts of work that arrives at random. `None` for too few seconds.
fn works_in_equal_rounds(observed: &Observed) -> Option<bool> {
    let threads = f64::from(observed.threads);
    are_of_a_loop(
        &Vec::from_iter(observed.rounds()),
        threads,
        observed.runnable_threads() / threads,
    )
}

/// Each second has its CPU time and its sleeps. The threads were runnable for the share `busy`.
fn are_of_a_loop(seconds: &[(f64, f64)], threads: f64, busy: f64) -> Option<bool> {
    let (cpu, sleeps) = (seconds.iter()).fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let (count, round) = (seconds.len() as f64, cpu / sleeps);
    let misses = seconds.iter().map(|it| (it.0 / round - it.1).powi(2));
    let variance = misses.sum::<f64>() / (count - 1.0);
    // In rounds. Each thread may be anywhere in its round when a second ends, and a few may be
    // in step.
    let each_second = sleeps / count;
    let of_a_loop = threads * threads.min(3.0) / 6.0 + (0.015 * each_second).powi(2);
    // The busier a queue, the more the stretches vary for which it has work.
    let busy = busy.min(0.95);
    let of_a_queue = of_a_loop + each_second * (busy + 0.08) / (1.0 - busy);
    let misfit = |expected: f64| variance / expected + expected.ln();
    (count >= 3.0).then_some(misfit(of_a_loop) <= misfit(of_a_queue))
}

/// Work that arrives at random varies from one half second to the next by about the size of a
/// job. A loop that sleeps between rounds varies far less.
fn is_steady(observed: &Observed) -> bool {
    let slices: Vec<_> = observed.slices().flat_map(|(slices, _)| slices).collect();
    let sums: Vec<f64> = slices.windows(5).map(|it| it.iter().sum()).collect();
    let mean = sums.iter().sum::<f64>() / sums.len() as f64;
    let variance = sums.iter().map(|sum| (sum - mean).powi(2)).sum::<f64>() / sums.len() as f64;
    variance < 0.15 * mean * observed.work_per_wake_up() || variance.sqrt() < 0.03 * mean
}

fn lay_out(
    observed: &Observed,
    bursts: Bursts,
    now: &mut f64,
    random: &mut fastrand::Rng,
    jobs: &mut Vec<Job>,
) {
    for (slices, own) in observed.slices() {
        let length = slices.len() as f64 * Observed::SLICE;
        if own.is_some_and(|own| !own.throttled_wall.is_zero()) {
            let (work, during) = (slices.iter().sum(), *now..*now + length);
            jobs.extend(scatter(
                work,
                bursts,
                during,
                observed.most_jobs_per_second,
                random,
            ));
        } else {
            for (at, &work) in slices.iter().enumerate() {
                let start = *now + at as f64 * Observed::SLICE;
                fill_slice(work, observed, bursts.width, start, random, jobs);
            }
        }
        *now += length;
    }
}

/// A quota moved this work from when it arrived, so only its sum is known.
///
/// Too many small bursts are merged into fewer. A sum of many varies less than one large burst
/// would, so those then arrive more evenly, and the work that comes in a period varies as it did.
pub fn scatter(
    work: f64,
    bursts: Bursts,
    during: Range<f64>,
    most_jobs_per_second: f64,
    random: &mut fastrand::Rng,
) -> impl Iterator<Item = Job> + use<> {
    // One stream for each second, so that another size of burst changes no other second.
    let mut random = random.fork();
    let (length, width) = (during.end - during.start, f64::from(bursts.width));
    let merged = (work / length / bursts.size * width / most_jobs_per_second).max(1.0);
    let (mut left, mut arrivals) = (work, Vec::new());
    while left > 0.0 && length > 0.0 {
        let burst = left.min(bursts.size * merged * (0.5 + random.f64()));
        arrivals.push((length * random.f64(), burst));
        left -= burst;
    }
    arrivals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut arrived = 0.0;
    arrivals.into_iter().flat_map(move |(at_random, burst)| {
        let evenly = length * arrived / work;
        arrived += burst;
        let job = Job {
            arrives: during.start + evenly + (at_random - evenly) / merged.sqrt(),
            work: burst / width,
        };
        std::iter::repeat_n(job, bursts.width as usize)
    })
}

/// Jobs that begin and end within their slice, as the work did.
fn fill_slice(
    work: f64,
    observed: &Observed,
    width: u32,
    start: f64,
    random: &mut fastrand::Rng,
    jobs: &mut Vec<Job>,
) {
    if work <= 0.0 {
        return;
    }
    let smallest = work / Observed::SLICE / observed.most_jobs_per_second;
    let size = observed.work_per_job().max(smallest);
    let needed = (work / Observed::SLICE - 0.05).ceil();
    let threads = match width {
        1 => (work / size).round().min(observed.threads.into()),
        width => width.into(),
    };
    let threads = threads.max(needed).clamp(1.0, 1024.0);
    let each = work / threads;
    let (count, slack) = (
        (each / size).round().max(1.0),
        (Observed::SLICE - each).max(0.0),
    );
    let mut idle = Vec::new();
    for thread in 0..threads as u32 {
        if thread % width == 0 {
            idle = (0..count as u32).map(|_| slack * random.f64()).collect();
            idle.sort_by(f64::total_cmp);
        }
        jobs.extend(idle.iter().enumerate().map(|(at, idle)| Job {
            arrives: start + idle + at as f64 * each / count,
            work: each / count,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_jobs_vary_from_period_to_period_as_much_as_their_requests() {
        let spread = |most_jobs_per_second| {
            let random = &mut fastrand::Rng::with_seed(1);
            let (size, width) = (0.002, 1);
            let bursts = Bursts { size, width };
            let mut cores = [0.0; 200];
            let jobs = scatter(160.0, bursts, 0.0..20.0, most_jobs_per_second, random);
            jobs.for_each(|it| cores[(it.arrives * 10.0) as usize] += it.work * 10.0);
            (cores.iter().map(|it| (it - 8.0).powi(2)).sum::<f64>() / 200.0).sqrt()
        };
        let (merged, one_by_one) = (spread(200.0), spread(f64::INFINITY));
        assert!(
            (0.8..1.3).contains(&(merged / one_by_one)),
            "{merged} and {one_by_one}"
        );
    }

    /// Both are of two threads, as they were recorded.
    #[test]
    fn a_loop_of_few_long_rounds_is_told_from_bursts_at_random() {
        let of_loop = [
            (0.44, 14.0),
            (0.456, 14.0),
            (0.439, 16.0),
            (0.457, 14.0),
            (0.25, 10.0),
        ];
        let of_bursts = [
            (0.966, 19.0),
            (1.256, 11.0),
            (1.186, 23.0),
            (0.943, 19.0),
            (0.565, 13.0),
        ];
        assert_eq!(are_of_a_loop(&of_loop, 2.0, 0.57), Some(true));
        assert_eq!(are_of_a_loop(&of_bursts, 2.0, 0.66), Some(false));
        assert_eq!(are_of_a_loop(&of_loop[..2], 2.0, 0.57), None);
    }

    #[test]
    fn a_large_pool_of_threads_that_takes_requests_is_no_loop() {
        let seconds = [(1.0, 215.0), (1.0, 185.0), (1.0, 212.0), (1.0, 188.0)];
        assert_eq!(are_of_a_loop(&seconds, 64.0, 0.02), Some(false));
    }
}
