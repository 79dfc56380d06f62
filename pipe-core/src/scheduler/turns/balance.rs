//! Which CPU a thread is on. The kernel moves threads reluctantly, so one often waits while
//! another CPU is free.

use super::thread::State;
use super::{TICK, Turns};

/// The kernel looks for a free CPU at every wake-up only while the CPUs are less busy than this.
const BUSY: f64 = 0.5;
/// A thread that has run within this time is left with its cache.
const CACHE_HOT: f64 = 0.0005;
/// Differences of less than this factor are left alone.
const MARGIN: f64 = 1.17;

/// A busy CPU looks for more work this many times less often than an idle one.
const BUSY_FACTOR: f64 = 16.0;

/// What one CPU remembers of its attempts to fetch threads.
#[derive(Default)]
pub struct Balancer {
    last_tick: u64,
    /// Whether the last attempt found nothing to even out, which doubles the time until the next.
    was_in_vain: bool,
    /// How often in a row it found a busier CPU, and no thread there that it could take.
    failures: i32,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Pressure {
    Spare,
    Full,
    Overloaded,
}

/// A CPU as the balancer sees it.
#[derive(Clone, Copy, Default)]
struct Gauge {
    queued: usize,
    usage: f64,
    activity: f64,
    burden: f64,
}

impl Gauge {
    fn pressure(&self) -> Pressure {
        match self.queued {
            _ if self.usage * MARGIN < 1.0 && self.activity <= MARGIN => Pressure::Spare,
            0 => Pressure::Spare,
            1 => Pressure::Full,
            _ => Pressure::Overloaded,
        }
    }
}

/// A CPU with time to spare evens out the numbers of threads, and any other their burdens.
#[derive(Clone, Copy)]
enum Imbalance {
    Threads(usize),
    Burden(f64),
}

impl Turns<'_> {
    pub(super) fn cpu_to_wake_on(&mut self, thread: usize) -> usize {
        let (load, own) = (self.threads[thread].load, self.threads[thread].cpu);
        let is_free = |&cpu: &usize| {
            let mut members = self.queues[cpu].members.iter();
            members.all(|&it| self.gives_way(it, thread))
        };
        if is_free(&own) {
            return own;
        }
        let usage: f64 = self.threads.iter().map(|it| it.usage).sum();
        let searches = usage < BUSY * self.queues.len() as f64;
        let former = self.threads[thread].former_cpu;
        let mut cpus = self.loads[load].cpus.iter().copied();
        let found = cpus.find(|cpu| (searches || *cpu == former) && is_free(cpu));
        self.threads[thread].former_cpu = own;
        found.unwrap_or(own)
    }

    /// At a tick.
    pub(super) fn balance_if_due(&mut self, cpu: usize, tick: u64, now: f64) {
        let Balancer {
            last_tick,
            was_in_vain,
            ..
        } = self.queues[cpu].balancer;
        let mut members = self.queues[cpu].members.iter();
        let is_busy = members.any(|&it| !self.loads[self.threads[it].load].is_idle);
        let interval = 0.001 * self.queues.len() as f64 * (1.0 + f64::from(was_in_vain));
        let interval = match is_busy {
            true => interval * BUSY_FACTOR - TICK,
            false => interval,
        };
        if (tick - last_tick) as f64 * TICK >= interval {
            self.queues[cpu].balancer.last_tick = tick;
            self.balance(cpu, now, false);
        }
    }

    pub(super) fn balance_newly_idle(&mut self, cpu: usize, now: f64) {
        if self.queues.iter().any(|it| it.members.len() > 1) {
            self.balance(cpu, now, true);
        }
    }

    fn balance(&mut self, cpu: usize, now: f64, is_newly_idle: bool) {
        let found = self.imbalance(cpu);
        let members = found.map_or(&[][..], |(from, _)| &self.queues[from].members);
        let may_come = |&it: &usize| self.loads[self.threads[it].load].cpus.contains(&cpu);
        let all_pinned = members.len() > 1 && !members.iter().any(may_come);
        let Some((from, imbalance)) = found.filter(|_| !all_pinned) else {
            let balancer = &mut self.queues[cpu].balancer;
            balancer.was_in_vain |= !is_newly_idle;
            balancer.failures = 0;
            return;
        };
        let has_moved = self.fetch(cpu, from, imbalance, now, is_newly_idle);
        let balancer = &mut self.queues[cpu].balancer;
        balancer.was_in_vain = false;
        balancer.failures = match has_moved {
            true => 0,
            false => balancer.failures + i32::from(!is_newly_idle),
        };
    }

    /// The busiest other CPU, and how much should come from there.
    fn imbalance(&self, cpu: usize) -> Option<(usize, Imbalance)> {
        let mut gauges = Vec::from_iter(self.queues.iter().map(|queue| Gauge {
            queued: queue.members.len(),
            ..Gauge::default()
        }));
        for thread in &self.threads {
            let gauge = &mut gauges[thread.cpu];
            gauge.usage += thread.usage;
            gauge.activity += thread.activity;
            gauge.burden += thread.burden;
        }
        let others = (0..gauges.len()).filter(|&it| it != cpu && gauges[it].queued > 0);
        let from = others.max_by(|&a, &b| {
            let rank = |it: &Gauge| match it.pressure() {
                Pressure::Spare => (Pressure::Spare, it.queued as f64),
                pressure => (pressure, it.burden),
            };
            (rank(&gauges[a]).partial_cmp(&rank(&gauges[b]))).unwrap_or(std::cmp::Ordering::Equal)
        })?;
        let (ours, theirs) = (gauges[cpu], gauges[from]);
        let is_worth_it =
            theirs.pressure() == Pressure::Overloaded || ours.queued == 0 && theirs.queued > 1;
        let mean = gauges.iter().map(|it| it.burden).sum::<f64>() / gauges.len() as f64;
        let surplus = (theirs.burden - mean).min(mean - ours.burden);
        let imbalance = match ours.pressure() {
            Pressure::Spare => Imbalance::Threads(theirs.queued.saturating_sub(ours.queued) / 2),
            Pressure::Overloaded if theirs.burden <= ours.burden * MARGIN => return None,
            _ => Imbalance::Burden(surplus),
        };
        let is_some = !matches!(imbalance, Imbalance::Threads(0) | Imbalance::Burden(..=0.0));
        (is_worth_it && is_some).then_some((from, imbalance))
    }

    /// Each failure makes the next attempt less choosy. Returns whether any thread came.
    fn fetch(
        &mut self,
        cpu: usize,
        from: usize,
        mut left: Imbalance,
        now: f64,
        just_one: bool,
    ) -> bool {
        let failures = self.queues[cpu].balancer.failures;
        let mut waiting: Vec<_> = self.queues[from].waiting().collect();
        waiting.sort_by(|&a, &b| self.threads[a].ran_at.total_cmp(&self.threads[b].ran_at));
        let mut has_moved = false;
        for at in waiting {
            let thread = &self.threads[at];
            let is_hot = now - thread.ran_at < CACHE_HOT && failures < 2;
            let owes = self.queues[from].entity_of(at).owes()
                && failures == 0
                && self.queues[cpu].queued_in_group_of(at) > 0;
            if is_hot || owes || !self.loads[thread.load].cpus.contains(&cpu) {
                continue;
            }
            match &mut left {
                Imbalance::Threads(count @ 1..) if thread.state == State::Queued => *count -= 1,
                Imbalance::Burden(burden) if thread.burden <= *burden * 2_f64.powi(failures) => {
                    *burden -= thread.burden
                }
                _ => continue,
            }
            self.migrate(at, cpu, now);
            has_moved = true;
            if just_one {
                break;
            }
        }
        has_moved
    }
}
