//! Random schedules, from fixed seeds. In each, what Pipe measures must equal the truth.

use fastrand::Rng;

use super::figures::{Cause, Figures, causes_of};
use super::memory::Sizes;
use super::node::{Kernel, Node, Thread};
use super::structures::{Cgroup, SimulatedQueue, State};
use crate::state::Loss;

/// Ids that differ by this share a place in any array of threads.
const COLLIDING: u32 = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quotas {
    None,
    /// A queue is throttled only while one of its threads runs.
    Own,
    /// A queue is also throttled while its threads wait, as when a sibling spends a parent's quota.
    Shared,
}

#[derive(Clone, Copy)]
struct Load {
    cgroups: usize,
    threads: u32,
    /// How many threads share each place in the array of threads.
    threads_per_place: u32,
    quotas: Quotas,
    skips_switches: bool,
    /// Whether threads exit, and new ones take their ids.
    replaces_threads: bool,
    longest_step: u64,
    steps: usize,
}

const BUSY: Load = Load {
    cgroups: 6,
    threads: 16,
    threads_per_place: 1,
    quotas: Quotas::Own,
    skips_switches: false,
    replaces_threads: true,
    longest_step: 400_000,
    steps: 4000,
};

struct Schedule {
    node: Node,
    load: Load,
    random: Rng,
    /// By CPU. Pipe makes up for one skipped switch, but not for two in a row.
    skipped_last: Vec<bool>,
}

fn simulate(kernel: Kernel, sizes: Sizes, load: Load, seed: u64) -> (Node, Figures) {
    println!("seed {seed}, {kernel:?}");
    let mut schedule = Schedule {
        node: Node::new(kernel, sizes),
        load,
        random: Rng::with_seed(seed),
        skipped_last: vec![false; sizes.cpus as usize],
    };
    schedule.start();
    (0..load.steps).for_each(|_| schedule.step());
    schedule.node.pass(1);
    let measured = schedule.node.finish();
    (schedule.node, measured)
}

impl Schedule {
    fn start(&mut self) {
        let Load {
            threads,
            threads_per_place,
            cgroups,
            ..
        } = self.load;
        for number in 0..threads {
            let id = 1 + number / threads_per_place + number % threads_per_place * COLLIDING;
            let thread = self.node.spawn(id, 1 + number as usize % cgroups);
            self.node.threads[thread].is_real_time = number % 13 == 12;
        }
        if !self.load.replaces_threads {
            (0..threads as usize).for_each(|thread| self.node.run(thread, 0));
            self.node.switch(0, None, State::Asleep);
        }
        // Of a queue that it has never seen, Pipe cannot know how old the throttled time is.
        for cpu in 0..self.node.running.len() as u32 {
            (0..cgroups).for_each(|thread| self.node.run(thread, cpu));
            self.node.switch(cpu, None, State::Asleep);
        }
    }

    fn step(&mut self) {
        self.node.pass(self.random.u64(1..=self.load.longest_step));
        let cpu = self.random.u32(..self.node.running.len() as u32);
        let thread = self.random.usize(..self.node.threads.len());
        let (
            state,
            SimulatedQueue {
                cgroup,
                cpu: its_cpu,
                ..
            },
        ) = (
            self.node.threads[thread].state,
            self.node.threads[thread].queue,
        );
        let queue = *self.node.queue(cgroup, its_cpu);
        let is_throttled = queue.throttled_at.is_some();
        let may_throttle = !is_throttled && !self.node.threads[thread].is_real_time;

        match (state, self.random.u32(..100)) {
            (_, 0) => self.node.sample(),
            (State::Asleep, _) => self.node.wake(thread, cpu),
            (State::Running, ..30) if may_throttle && self.load.quotas != Quotas::None => {
                self.throttle(cgroup, its_cpu);
            }
            (State::Running, 30..33) if self.load.replaces_threads => self.replace(thread, its_cpu),
            (State::Running, 33..60) => self.switch(its_cpu, State::Asleep),
            (State::Waiting, ..40) if is_throttled => self.node.unthrottle(cgroup, its_cpu),
            (State::Waiting, ..10) if may_throttle && self.load.quotas == Quotas::Shared => {
                self.throttle(cgroup, its_cpu);
            }
            // Only a waiting thread shows Pipe an episode's end, so the last one stays.
            (State::Waiting, 40..60) if cpu != its_cpu && (!is_throttled || queue.threads > 1) => {
                self.node.migrate(thread, cpu);
            }
            (State::Waiting, 60..63) => self.node.requeue(thread),
            _ => self.switch(its_cpu, State::Waiting),
        }
    }

    /// The thread that has waited longest gets the CPU, if there is one that may run.
    fn switch(&mut self, cpu: u32, then: State) {
        let Node {
            threads, queues, ..
        } = &self.node;
        let waiting = threads.iter().enumerate().filter(|(_, task)| {
            task.state == State::Waiting
                && task.queue.cpu == cpu
                && (task.is_real_time || queues[&(task.queue.cgroup, cpu)].throttled_at.is_none())
        });
        let next = waiting
            .min_by_key(|(_, task)| task.queued_at)
            .map(|it| it.0);
        if next.is_some() || self.node.running[cpu as usize].is_some() {
            let skipped = &mut self.skipped_last[cpu as usize];
            *skipped =
                self.load.skips_switches && next.is_some() && !*skipped && self.random.bool();
            self.node.skips_next_switch = *skipped;
            self.node.switch(cpu, next, then);
        }
    }

    fn throttle(&mut self, cgroup: Cgroup, cpu: u32) {
        self.node.throttle(cgroup, cpu);
        let running = self.node.running[cpu as usize].map(|it| self.node.threads[it]);
        if running.is_some_and(|task| task.queue.cgroup == cgroup && !task.is_real_time) {
            self.switch(cpu, State::Waiting);
        }
    }

    /// A thread exits, and a new one gets its id.
    fn replace(&mut self, thread: Thread, cpu: u32) {
        self.switch(cpu, State::Dead);
        let dead = self.node.threads[thread];
        self.node.spawn(dead.id, dead.queue.cgroup);
        // It takes the dead one's position, so that the list of threads does not grow.
        self.node.threads.swap_remove(thread);
    }
}

#[track_caller]
fn assert_exact(node: &Node, measured: &Figures) {
    for wait in node
        .memory
        .waits
        .borrow()
        .iter()
        .filter(|it| it.duration != 0)
    {
        let measured = (wait.duration, causes_of(wait, &node.memory));
        assert_eq!(measured, node.finished_waits[&(wait.end, wait.thread_id)]);
    }
    measured.assert_totals_are(&node.truth);
    assert_eq!(measured.episodes, node.truth.episodes);
    for (key, time) in &node.truth.waited {
        assert_eq!(measured.waited.get(key).unwrap_or(&0), time, "{key:?}");
    }
    assert_eq!(node.memory.losses(Loss::ThreadState), 0);
}

#[test]
fn every_wait_and_episode_is_exact_on_every_kind_of_kernel() {
    for (seed, kernel) in (0..12).zip(Kernel::ALL.into_iter().cycle()) {
        let (node, measured) = simulate(kernel, Sizes::ample(3), BUSY, seed);
        assert!(node.memory.waits.borrow().len() > 500 && node.memory.episodes.borrow().len() > 50);
        assert_exact(&node, &measured);
    }
}

#[test]
fn so_they_are_on_96_cpus_whose_threads_share_places_and_outlive_ticks() {
    let load = Load {
        threads: 300,
        threads_per_place: 5,
        longest_step: 2_000_000,
        steps: 6000,
        ..BUSY
    };
    for (seed, kernel) in (0..).zip(Kernel::ALL) {
        let (node, measured) = simulate(kernel, Sizes::ample(96), load, seed);
        assert!(node.memory.displaced_ids().len() > 200);
        assert_exact(&node, &measured);
    }
}

#[test]
fn function_hooks_are_exact_where_episodes_begin_with_no_switch() {
    let load = Load {
        quotas: Quotas::Shared,
        ..BUSY
    };
    for seed in 0..6 {
        let (node, measured) = simulate(
            Kernel::new(seed % 2 == 0, true),
            Sizes::ample(3),
            load,
            seed,
        );
        assert_exact(&node, &measured);
    }
}

#[test]
fn without_them_such_episodes_may_merge_but_the_episode_clock_keeps_the_totals() {
    let load = Load {
        quotas: Quotas::Shared,
        ..BUSY
    };
    for seed in 0..3 {
        let (node, measured) = simulate(Kernel::new(true, false), Sizes::ample(3), load, seed);
        measured.assert_totals_are(&node.truth);
    }
}

#[test]
fn totals_hold_when_the_ring_the_caps_and_the_counters_all_run_out() {
    let sizes = Sizes {
        lines_per_cpu: 4,
        event_threshold: 2_000_000,
        events_per_second: 3,
        ring: 5,
        ..Sizes::ample(3)
    };
    let load = Load {
        cgroups: 40,
        threads: 40,
        ..BUSY
    };
    for (seed, kernel) in (0..).zip(Kernel::ALL) {
        let (node, measured) = simulate(kernel, sizes, load, seed);
        assert!(node.memory.losses(Loss::RingFull) > 0 && node.memory.losses(Loss::RateCap) > 0);
        measured.assert_totals_are(&node.truth);
        assert_eq!(measured.episodes, node.truth.episodes);
        let throttled = |figures: &Figures| figures.waited_for(|it| it == Cause::Throttled);
        assert_eq!(throttled(&measured), throttled(&node.truth));
    }
}

#[test]
fn drawn_blame_is_right_on_average() {
    let sizes = Sizes {
        event_threshold: u64::MAX,
        ..Sizes::ample(1)
    };
    for (seed, quotas) in [(0, Quotas::None), (1, Quotas::Own)] {
        let load = Load {
            cgroups: 3,
            threads: 7,
            quotas,
            longest_step: 150_000,
            steps: 40_000,
            ..BUSY
        };
        let (node, measured) = simulate(Kernel::ALL[0], sizes, load, seed);
        measured.assert_totals_are(&node.truth);
        let misblamed = measured.misblamed(&node.truth);
        assert!(misblamed > 0.0 && misblamed < 0.02, "{misblamed}");
    }
}

#[test]
fn skipped_switches_lose_no_total() {
    for (seed, quotas) in (0..4).zip([Quotas::None, Quotas::Own].into_iter().cycle()) {
        let load = Load {
            quotas,
            skips_switches: true,
            threads_per_place: 2,
            ..BUSY
        };
        let (node, measured) = simulate(Kernel::new(seed < 2, true), Sizes::ample(4), load, seed);
        measured.assert_totals_are(&node.truth);
    }
}

/// That holds for threads that have run. One that has not, and has no record, is taken to be new.
#[test]
fn forgotten_threads_are_counted_as_a_loss_and_never_add_waiting() {
    let load = Load {
        threads: 40,
        threads_per_place: 10,
        replaces_threads: false,
        quotas: Quotas::None,
        ..BUSY
    };
    for displaced_threads in [0, 8] {
        let sizes = Sizes {
            displaced_threads,
            ..Sizes::ample(8)
        };
        let (node, measured) = simulate(Kernel::ALL[0], sizes, load, 0);
        assert!(node.memory.losses(Loss::ThreadState) > 0);
        assert_eq!(measured.cpu, node.truth.cpu);
        assert!(
            measured
                .waited
                .iter()
                .all(|(key, time)| time <= &node.truth.waited[key])
        );
    }
}
