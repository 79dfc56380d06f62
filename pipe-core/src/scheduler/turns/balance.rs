//! Which CPU a thread is on. The kernel moves threads reluctantly, so one often waits while
//! another CPU is free.

use super::Turns;

/// The kernel looks for a free CPU at every wake-up only while the CPUs are less busy than this.
const BUSY: f64 = 0.6;
/// How often it still finds one, and how often a CPU that runs out of work fetches some at once.
/// Fitted to scenes whose demand was known.
const LUCK: f64 = 0.6;
/// A thread that has run within this time is left with its cache.
const CACHE_HOT: f64 = 0.0005;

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
        let Some(free) = self.loads[load].cpus.iter().copied().find(is_free) else {
            return own;
        };
        let activity: f64 = self.threads.iter().map(|it| it.activity).sum();
        match activity < BUSY * self.queues.len() as f64 || self.random.f64() < LUCK {
            true => free,
            false => own,
        }
    }

    /// A waiting thread that a CPU with nothing to do takes over.
    pub(super) fn for_idle_cpu(&mut self, cpu: usize, now: f64, is_tick: bool) -> Option<usize> {
        let is_newly_idle = !std::mem::replace(&mut self.queues[cpu].was_idle, true);
        if !(is_tick || is_newly_idle && self.random.f64() < LUCK) {
            return None;
        }
        self.longest_waiting(cpu, |it| now - self.threads[it].since >= CACHE_HOT)
    }

    /// A waiting thread that a busy CPU takes over from a busier one. It should be light enough to
    /// even the two out, but each failure lets the next try take one that is twice as heavy.
    pub(super) fn for_busy_cpu(&mut self, cpu: usize) -> Option<usize> {
        let load = |cpu: usize| self.queues[cpu].load(&self.threads);
        let surplus = |it: usize| load(self.threads[it].cpu) - load(cpu);
        let leeway = 0.55 * 2_f64.powi(self.queues[cpu].failed_balances.min(3));
        let found = self.longest_waiting(cpu, |it| {
            self.threads[it].weight * self.threads[it].activity <= surplus(it) * leeway
        });
        let has_failed =
            found.is_none() && self.longest_waiting(cpu, |it| surplus(it) > 0.0).is_some();
        let failures = &mut self.queues[cpu].failed_balances;
        *failures = if has_failed { *failures + 1 } else { 0 };
        found
    }

    fn longest_waiting(&self, to: usize, may_move: impl Fn(usize) -> bool) -> Option<usize> {
        let waiting = self.queues.iter().flat_map(|queue| queue.waiting());
        let movable = waiting.filter(|&it| {
            let thread = &self.threads[it];
            thread.cpu != to && self.loads[thread.load].cpus.contains(&to) && may_move(it)
        });
        movable.min_by(|&a, &b| self.threads[a].since.total_cmp(&self.threads[b].since))
    }
}
