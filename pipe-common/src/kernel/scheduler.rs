//! What the programs read of the scheduler. Each trait is one kernel structure.

/// A `task_struct`: one thread.
pub trait Task: Copy {
    type Queue: Queue;

    /// The thread id, which is 0 for the idle task.
    fn id(self) -> u32;
    fn name(self) -> [u8; 16];
    /// Its cgroup's queue on its CPU, whatever its scheduling class.
    fn queue(self) -> Self::Queue;
    /// When it began to wait on this CPU, or 0 if it is not waiting (`sched_info.last_queued`).
    fn queued_at(self) -> u64;
    /// The sum of all that it waited before `queued_at`, as `/proc/PID/schedstat` shows it.
    fn run_delay(self) -> u64;
    /// When it last got a CPU (`sched_info.last_arrival`).
    fn last_ran_at(self) -> u64;
    /// How many times it has got a CPU (`sched_info.pcount`).
    fn runs(self) -> u64;
    /// Up to when the kernel has counted its CPU time, on the [task clock](RunQueue::task_clock).
    fn charged_until(self) -> u64;
    fn is_dead(self) -> bool;
    fn is_running(self) -> bool;
    fn is_queued(self) -> bool;
    /// Whether it is being moved from one CPU's queue to another's.
    fn is_between_queues(self) -> bool;
    /// From Linux 6.12, a thread that goes to sleep can stay on its queue (`sched_delayed`).
    fn sleeps_on_queue(self) -> bool;
    /// No CFS quota stops a real-time or deadline thread.
    fn is_real_time(self) -> bool;
}

/// A `cfs_rq`: one cgroup's queue on one CPU. It is the unit that the kernel throttles.
pub trait Queue: Copy {
    type Group: Group;
    type RunQueue: RunQueue;

    /// Whether the kernel times each queue's episodes itself, as it does from Linux 6.6 for
    /// `cpu.stat.local`.
    fn has_episode_clock(self) -> bool;
    fn address(self) -> u64;
    fn run_queue(self) -> Self::RunQueue;
    fn group(self) -> Self::Group;
    fn is_empty(self) -> bool;
    /// How many of this queue and its ancestors are out of quota.
    fn throttle_count(self) -> u32;
    /// When the current episode began. It is 0 outside an episode, and without the episode clock.
    fn throttled_since(self) -> u64;
    /// The sum of its finished episodes. Without the episode clock, this also grows while the
    /// queue holds no thread.
    fn throttled_time(self) -> u64;
    /// When its own quota, as opposed to an ancestor's, last ran out.
    fn exhausted_at(self) -> u64;
}

/// An `rq`: one CPU.
pub trait RunQueue: Copy {
    fn cpu(self) -> u32;
    fn clock(self) -> u64;
    /// The clock less the time that interrupts and the hypervisor took. CPU usage is counted in it.
    fn task_clock(self) -> u64;
}

/// A `task_group`: a cgroup as the CPU controller knows it, or an autogroup.
pub trait Group: Copy {
    /// The lowest number that the controller had free when the cgroup was made, so it is small and
    /// is used again. It is 0 for every autogroup.
    fn css_id(self) -> u32;
    /// Tells the cgroup from earlier ones with the same css id.
    fn serial(self) -> u32;
    fn has_children(self) -> bool;
    /// The inode of its directory. An autogroup has none, and counts as the root.
    fn cgroup_id(self) -> u64;
    /// 0 for the root. It is a plain number, so it can be passed to a global function.
    fn parent_address(self) -> u64;
}
