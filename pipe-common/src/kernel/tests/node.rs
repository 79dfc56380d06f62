//! A simulated scheduler. It keeps the kernel's counters, calls the hooks where the kernel does,
//! and works out the true figures naively: whenever time passes, it looks at every thread.

use std::collections::BTreeMap;

use super::figures::{Cause, Causes, Figures, causes_of};
use super::memory::{Memory, Sizes, wait_in};
use super::structures::{Cgroup, SimulatedQueue, SimulatedTask, State};
use crate::bucket;
use crate::kernel::hooks::{migrate, switch, task_iter, throttle};

/// Just before the 48 bits of time that the history keeps wrap around.
const BOOT: u64 = (1 << 48) - 50_000_000;

/// What kind of kernel it is, and how Pipe is attached to it.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub has_episode_clock: bool,
    pub has_function_hooks: bool,
}

impl Kernel {
    pub const ALL: [Self; 4] = [
        Self::new(true, true),
        Self::new(true, false),
        Self::new(false, true),
        Self::new(false, false),
    ];

    pub const fn new(has_episode_clock: bool, has_function_hooks: bool) -> Self {
        Self {
            has_episode_clock,
            has_function_hooks,
        }
    }
}

/// The position of a thread in [`Node::threads`].
pub type Thread = usize;

pub struct Node {
    pub kernel: Kernel,
    pub memory: Memory,
    pub now: u64,
    pub threads: Vec<SimulatedTask>,
    /// By CPU.
    pub running: Vec<Option<Thread>>,
    pub queues: BTreeMap<(Cgroup, u32), SimulatedQueue>,
    /// While false, no hook is called and nothing counts.
    pub is_attached: bool,
    pub skips_next_switch: bool,

    pub truth: Figures,
    /// By thread: its current wait on all CPUs, and the causes of the part on its present CPU.
    waits: Vec<(u64, Causes)>,
    /// The same of each finished wait, by its end and its thread's id.
    pub finished_waits: BTreeMap<(u64, u32), (u64, Causes)>,
    measured: Figures,
}

impl Node {
    pub fn new(kernel: Kernel, sizes: Sizes) -> Self {
        let mut node = Self::detached(kernel, sizes);
        node.attach();
        node
    }

    pub fn detached(kernel: Kernel, sizes: Sizes) -> Self {
        Self {
            kernel,
            memory: Memory::new(sizes),
            now: BOOT,
            threads: Vec::new(),
            running: vec![None; sizes.cpus as usize],
            queues: BTreeMap::new(),
            is_attached: false,
            skips_next_switch: false,
            truth: Figures::default(),
            waits: Vec::new(),
            finished_waits: BTreeMap::new(),
            measured: Figures::default(),
        }
    }

    pub fn attach(&mut self) {
        self.is_attached = true;
        self.memory.set_origin(self.now);
        for thread in 0..self.threads.len() {
            let task = self.task(thread);
            task_iter::set_baselines(&self.memory, task);
        }
    }

    pub fn spawn(&mut self, id: u32, cgroup: Cgroup) -> Thread {
        let queue = SimulatedQueue {
            cgroup,
            ..SimulatedQueue::default()
        };
        self.threads.push(SimulatedTask {
            id,
            queue,
            ..SimulatedTask::default()
        });
        self.waits.push(Default::default());
        self.threads.len() - 1
    }

    pub fn pass(&mut self, time: u64) {
        self.now += time;
        if !self.is_attached {
            return;
        }
        for (task, (length, causes)) in self.threads.iter().zip(&mut self.waits) {
            let SimulatedQueue { cgroup, cpu, .. } = task.queue;
            if task.state == State::Running {
                *self.truth.cpu.entry(cgroup).or_default() += time;
            } else if task.state == State::Waiting && !task.sleeps_on_queue {
                let is_throttled = self.queues[&(cgroup, cpu)].throttled_at.is_some();
                let cause = match self.running[cpu as usize] {
                    _ if is_throttled && !task.is_real_time => Cause::Throttled,
                    Some(holder) => Cause::HeldBy(self.threads[holder].queue.cgroup),
                    None => Cause::Idle,
                };
                *length += time;
                *causes.entry(cause).or_default() += time;
                *self.truth.waited.entry((cgroup, cause)).or_default() += time;
            }
        }
        for queue in self.queues.values().filter(|it| it.throttled_at.is_some()) {
            *self.truth.throttled.entry(queue.cgroup).or_default() += time;
        }
    }

    pub fn wake(&mut self, thread: Thread, cpu: u32) {
        self.threads[thread].queue.cpu = cpu;
        self.enqueue(thread);
    }

    /// Gives a CPU to a thread that waits there, or to nobody. The one that ran becomes `then`.
    pub fn switch(&mut self, cpu: u32, next: Option<Thread>, then: State) {
        let previous = std::mem::replace(&mut self.running[cpu as usize], next);
        if let Some(previous) = previous {
            self.threads[previous].state = then;
            if then != State::Waiting {
                self.dequeue(previous);
            }
        }
        let idle = SimulatedTask {
            queue: *self.queue(0, cpu),
            ..SimulatedTask::default()
        };
        let [from, to] = [previous, next].map(|thread| thread.map_or(idle, |it| self.task(it)));
        if self.is_attached && !std::mem::take(&mut self.skips_next_switch) {
            switch::run(&self.memory, cpu, from, to);
        }

        if let (Some(previous), State::Waiting) = (previous, then) {
            self.threads[previous].queued_at = self.now;
        }
        if let Some(next) = next {
            let task = &mut self.threads[next];
            task.run_delay += self.now - std::mem::take(&mut task.queued_at);
            (task.state, task.last_ran_at) = (State::Running, self.now);
            task.runs += 1;
            let wait = std::mem::take(&mut self.waits[next]);
            if self.is_attached {
                let bucket = (task.queue.cgroup, bucket::of(wait.0));
                *self.truth.waits.entry(bucket).or_default() += 1;
                self.finished_waits.insert((self.now, task.id), wait);
            }
        }
    }

    /// Wakes a thread and gives it the CPU at once. The one that ran goes to sleep.
    pub fn run(&mut self, thread: Thread, cpu: u32) {
        self.wake(thread, cpu);
        self.switch(cpu, Some(thread), State::Asleep);
    }

    pub fn migrate(&mut self, thread: Thread, to: u32) {
        self.dequeue(thread);
        self.threads[thread].state = State::Migrating;
        if self.is_attached {
            let task = self.task(thread);
            migrate::run(&self.memory, task);
        }
        self.waits[thread].1.clear();
        self.wake(thread, to);
    }

    /// Restarts a waiting thread's clock with no hook, as a change of its priority does.
    pub fn requeue(&mut self, thread: Thread) {
        self.dequeue(thread);
        self.enqueue(thread);
    }

    /// If one of the cgroup's threads is running there, a switch must follow at once.
    pub fn throttle(&mut self, cgroup: Cgroup, cpu: u32) {
        if self.is_attached && self.kernel.has_function_hooks && !self.kernel.has_episode_clock {
            let queue = *self.queue(cgroup, cpu);
            throttle::run(&self.memory, queue, false);
        }
        let queue = self.queue(cgroup, cpu);
        (queue.throttled_at, queue.last_throttled_at) = (Some(queue.now), queue.now);
    }

    pub fn unthrottle(&mut self, cgroup: Cgroup, cpu: u32) {
        if self.is_attached {
            *self.truth.episodes.entry(cgroup).or_default() += 1;
            if self.kernel.has_function_hooks {
                let queue = *self.queue(cgroup, cpu);
                throttle::run(&self.memory, queue, true);
            }
        }
        let queue = self.queue(cgroup, cpu);
        queue.throttled_time += queue.now - queue.throttled_at.take().unwrap();
    }

    /// What the task iterator says of a thread, and the truth.
    pub fn unfinished_wait(&mut self, thread: Thread) -> (Option<Causes>, Causes) {
        let task = self.task(thread);
        let listed = task_iter::unfinished_wait(&self.memory, task, self.now).map(wait_in);
        (
            listed.map(|wait| causes_of(&wait, &self.memory)),
            self.waits[thread].1.clone(),
        )
    }

    pub fn sample(&mut self) {
        self.measured.add_counters(&mut self.memory);
    }

    /// Ends every episode, wait and run, and returns what Pipe has measured.
    pub fn finish(&mut self) -> Figures {
        for ((cgroup, cpu), queue) in self.queues.clone() {
            if queue.throttled_at.is_some() {
                self.unthrottle(cgroup, cpu);
            }
        }
        for thread in 0..self.threads.len() {
            let SimulatedTask { state, queue, .. } = self.threads[thread];
            if state == State::Waiting {
                self.pass(1);
                self.switch(queue.cpu, Some(thread), State::Asleep);
            }
        }
        for cpu in 0..self.running.len() {
            if self.running[cpu].is_some() {
                self.pass(1);
                self.switch(cpu as u32, None, State::Asleep);
            }
        }
        self.sample();
        self.measured.add_events(&self.memory);
        std::mem::take(&mut self.measured)
    }

    pub fn queue(&mut self, cgroup: Cgroup, cpu: u32) -> &mut SimulatedQueue {
        let queue = self.queues.entry((cgroup, cpu)).or_default();
        (queue.cgroup, queue.cpu, queue.now) = (cgroup, cpu, self.now);
        queue.has_episode_clock = self.kernel.has_episode_clock;
        queue
    }

    fn queue_of(&mut self, thread: Thread) -> &mut SimulatedQueue {
        let SimulatedQueue { cgroup, cpu, .. } = self.threads[thread].queue;
        self.queue(cgroup, cpu)
    }

    fn task(&mut self, thread: Thread) -> SimulatedTask {
        SimulatedTask {
            queue: *self.queue_of(thread),
            ..self.threads[thread]
        }
    }

    fn enqueue(&mut self, thread: Thread) {
        let task = &mut self.threads[thread];
        (task.state, task.queued_at) = (State::Waiting, self.now);
        let is_fair = !task.is_real_time;
        self.queue_of(thread).threads += u32::from(is_fair);
    }

    fn dequeue(&mut self, thread: Thread) {
        let task = &mut self.threads[thread];
        if task.queued_at != 0 {
            task.run_delay += self.now - std::mem::take(&mut task.queued_at);
        }
        let is_fair = !task.is_real_time;
        self.queue_of(thread).threads -= u32::from(is_fair);
    }
}
