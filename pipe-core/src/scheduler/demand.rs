//! From what a row got to what it wanted.

use super::observed::Observed;
use super::scene::{Demand, Job};

/// Bounds the time that a play takes. Smaller jobs are merged, which leaves their sum the same.
const MAX_JOBS_PER_SLICE: f64 = 8.0;
const MAX_JOBS_PER_THROTTLED_SLICE: f64 = 30.0;
const MAX_CYCLES_PER_SECOND: f64 = 200.0;

/// The shape of the work that arrived in the seconds in which a quota flattened it.
#[derive(Clone, Copy, Debug)]
pub struct Bursts {
    pub size: f64,
    /// How many threads work on each at once.
    pub width: u32,
}

impl Bursts {
    /// The first guess: each wake-up brings one job for one thread.
    pub fn as_seen(observed: &Observed) -> Self {
        Self {
            size: observed
                .work_per_wake_up()
                .clamp(Self::smallest(observed), 0.2),
            width: 1,
        }
    }

    pub fn smallest(observed: &Observed) -> f64 {
        let per_slice = observed.cpu() / observed.elapsed() * Observed::SLICE;
        (per_slice / MAX_JOBS_PER_THROTTLED_SLICE).clamp(1e-4, 0.2)
    }
}

/// Jobs are laid out `repeats` times over, each time at other random instants.
pub fn infer(observed: &Observed, bursts: Bursts, repeats: u32) -> Demand {
    let threads = observed.threads;
    let runnable = observed.runnable_threads();
    let asleep = (f64::from(threads) - runnable) * observed.elapsed();
    let asleep_share = 1.0 - runnable / f64::from(threads);
    let sleeps = observed.sleeps.unwrap_or(0.0);
    let sleeps_regularly = sleeps >= 1.5 * f64::from(threads) * observed.elapsed();

    if sleeps_regularly && asleep_share > 0.02 && is_steady(observed) {
        let (work, sleep) = (observed.cpu() / sleeps, asleep / sleeps);
        let cycles = f64::from(threads) / (work + sleep);
        let merged = (cycles / MAX_CYCLES_PER_SECOND).max(1.0);
        if (work + sleep) * merged < Observed::SLICE / 2.0 || merged == 1.0 {
            return Demand::Paced {
                threads,
                work: work * merged,
                sleep: sleep * merged,
            };
        }
    }
    if asleep_share < 0.05 {
        return Demand::Constant {
            threads: threads.into(),
        };
    }
    if f64::from(observed.saturated_threads()) > runnable / 2.0 {
        return Demand::Constant { threads: runnable };
    }
    let mut random = fastrand::Rng::with_seed(observed.row.id.0);
    let (mut jobs, mut now) = (Vec::new(), 0.0);
    for _ in 0..repeats {
        lay_out(observed, bursts, &mut now, &mut random, &mut jobs);
    }
    jobs.sort_by(|a, b| a.arrives.total_cmp(&b.arrives));
    let busiest = observed.slices().flat_map(|(slices, _)| slices);
    let at_once = (busiest.fold(0.0, f64::max) / Observed::SLICE - 0.05).ceil();
    Demand::Jobs {
        threads: threads.max(at_once as u32),
        jobs: jobs.into(),
    }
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
            scatter(slices.iter().sum(), bursts, *now, length, random, jobs);
        } else {
            for (at, &work) in slices.iter().enumerate() {
                let start = *now + at as f64 * Observed::SLICE;
                fill_slice(work, observed.work_per_wake_up(), start, random, jobs);
            }
        }
        *now += length;
    }
}

/// A quota moved this work from when it arrived, so only its sum is known.
fn scatter(
    mut work: f64,
    bursts: Bursts,
    start: f64,
    length: f64,
    random: &mut fastrand::Rng,
    jobs: &mut Vec<Job>,
) {
    // One stream for each second, so that another size of burst changes no other second.
    let mut random = random.fork();
    work = work.min(bursts.size * 10_000.0);
    while work > 0.0 {
        let burst = work.min(bursts.size * (0.5 + random.f64()));
        let job = Job {
            arrives: start + length * random.f64(),
            work: burst / f64::from(bursts.width),
        };
        jobs.extend((0..bursts.width).map(|_| job));
        work -= burst;
    }
}

/// Jobs that begin and end within their slice, as the work did.
fn fill_slice(work: f64, size: f64, start: f64, random: &mut fastrand::Rng, jobs: &mut Vec<Job>) {
    if work <= 0.0 {
        return;
    }
    let threads = (work / Observed::SLICE - 0.05).ceil().clamp(1.0, 1024.0);
    let each = work / threads;
    let count = (each / size)
        .min(MAX_JOBS_PER_SLICE / threads)
        .round()
        .max(1.0);
    for _ in 0..threads as u32 {
        let slack = (Observed::SLICE - each).max(0.0);
        let mut idle: Vec<_> = (0..count as u32).map(|_| slack * random.f64()).collect();
        idle.sort_by(f64::total_cmp);
        jobs.extend(idle.iter().enumerate().map(|(at, idle)| Job {
            arrives: start + idle + at as f64 * each / count,
            work: each / count,
        }));
    }
}
