//! Views of the scheduler's structures, at the offsets that the loader found in the kernel's BTF.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::bpf_probe_read_kernel;
use pipe_common::config::{Config, MISSING};

/// Filled in by the loader.
#[unsafe(no_mangle)]
pub static CONFIG: MaybeUninit<Config> = MaybeUninit::zeroed();

macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: `CONFIG` is initialized integers. The read is volatile so that the compiler does
        // not fold in the zeros that the loader replaces.
        unsafe { (&raw const (*$crate::kernel::CONFIG.as_ptr()).$($field).+).read_volatile() }
    };
}
pub(crate) use config;

macro_rules! field {
    ($view:ident.$field:ident) => {
        read::<A, _>($view.0, config!(layout.$field))
    };
}

macro_rules! optional_field {
    ($view:ident.$field:ident) => {
        match config!(layout.$field) {
            MISSING => 0,
            offset => read::<A, _>($view.0, offset),
        }
    };
}

/// How kernel memory is read.
pub trait Access: Copy {
    const DIRECT: bool;
}

/// With plain loads, from pointers whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Direct;

/// Through a helper, from bare addresses.
#[derive(Clone, Copy)]
pub struct Probed;

impl Access for Direct {
    const DIRECT: bool = true;
}

impl Access for Probed {
    const DIRECT: bool = false;
}

#[inline(always)]
fn read<A: Access, T: Default>(base: usize, offset: u16) -> T {
    let field = base.wrapping_add(offset.into()) as *const T;
    if A::DIRECT {
        // SAFETY: the verifier checks the offset against the structure, and a fault reads as zero.
        unsafe { field.read_volatile() }
    } else {
        // SAFETY: the helper accepts any address.
        unsafe { bpf_probe_read_kernel(field) }.unwrap_or_default()
    }
}

/// A `task_struct`.
#[derive(Clone, Copy)]
pub struct Task<A = Direct>(usize, PhantomData<A>);

impl<A: Access> Task<A> {
    const DEAD: u32 = 0x80;
    const MIGRATING: u8 = 2;
    const LOWEST_NORMAL_PRIORITY: i32 = 100;

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    /// 0 for the idle task.
    #[inline(always)]
    pub fn id(self) -> u32 {
        field!(self.task_pid)
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        read::<Probed, _>(self.0, config!(layout.task_comm))
    }

    /// Its cgroup's queue on its CPU, whatever its scheduling class.
    #[inline(always)]
    pub fn queue(self) -> Queue<A> {
        Queue(field!(self.task_cfs_rq), PhantomData)
    }

    /// When it began to wait on this CPU, or 0 if it is not waiting.
    #[inline(always)]
    pub fn queued_at(self) -> u64 {
        field!(self.task_last_queued)
    }

    /// All that it waited before `queued_at`.
    #[inline(always)]
    pub fn run_delay(self) -> u64 {
        field!(self.task_run_delay)
    }

    #[inline(always)]
    pub fn last_ran_at(self) -> u64 {
        field!(self.task_last_arrival)
    }

    #[inline(always)]
    pub fn never_ran(self) -> bool {
        let runs: u64 = field!(self.task_pcount);
        runs == 0
    }

    #[inline(always)]
    pub fn is_dead(self) -> bool {
        let state: u32 = field!(self.task_state);
        state == Self::DEAD
    }

    #[inline(always)]
    pub fn is_running(self) -> bool {
        let on_cpu: u8 = field!(self.task_on_cpu);
        on_cpu != 0
    }

    #[inline(always)]
    pub fn is_queued(self) -> bool {
        self.on_rq() != 0
    }

    #[inline(always)]
    pub fn is_between_queues(self) -> bool {
        self.on_rq() == Self::MIGRATING
    }

    /// From 6.12, a sleeper can stay on its queue.
    #[inline(always)]
    pub fn sleeps_on_queue(self) -> bool {
        let delayed: u8 = optional_field!(self.task_sched_delayed);
        delayed != 0
    }

    /// No CFS quota stops a real-time or deadline thread.
    #[inline(always)]
    pub fn is_real_time(self) -> bool {
        let priority: i32 = field!(self.task_prio);
        priority < Self::LOWEST_NORMAL_PRIORITY
    }

    #[inline(always)]
    fn on_rq(self) -> u8 {
        field!(self.task_on_rq)
    }
}

/// A `cfs_rq`: one cgroup's queue on one CPU.
#[derive(Clone, Copy)]
pub struct Queue<A = Direct>(usize, PhantomData<A>);

impl<A: Access> Queue<A> {
    /// Whether the kernel times each queue's own episodes, as `cpu.stat.local` shows them.
    #[inline(always)]
    pub fn has_episode_clock() -> bool {
        config!(layout.cfs_rq_throttled_since) != MISSING
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn run_queue(self) -> RunQueue<A> {
        RunQueue::at(field!(self.cfs_rq_rq))
    }

    #[inline(always)]
    pub fn group(self) -> Group<A> {
        Group::at(field!(self.cfs_rq_tg))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        let queued: u32 = field!(self.cfs_rq_nr_queued);
        queued == 0
    }

    /// How many of it and its ancestors are out of quota.
    #[inline(always)]
    pub fn throttle_count(self) -> u32 {
        optional_field!(self.cfs_rq_throttle_count)
    }

    #[inline(always)]
    pub fn throttled_since(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_since)
    }

    #[inline(always)]
    pub fn throttled_time(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_time)
    }

    /// When its own quota last ran out.
    #[inline(always)]
    pub fn exhausted_at(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_clock)
    }
}

/// An `rq`: one CPU.
#[derive(Clone, Copy)]
pub struct RunQueue<A = Direct>(usize, PhantomData<A>);

impl<A: Access> RunQueue<A> {
    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        field!(self.rq_cpu)
    }

    #[inline(always)]
    pub fn clock(self) -> u64 {
        field!(self.rq_clock)
    }

    #[inline(always)]
    pub fn task_clock(self) -> u64 {
        field!(self.rq_clock_task)
    }
}

/// A `task_group`: a cgroup as the CPU controller knows it, or an autogroup.
#[derive(Clone, Copy)]
pub struct Group<A = Direct>(usize, PhantomData<A>);

impl<A: Access> Group<A> {
    const ROOT_CGROUP_ID: u64 = 1;

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    /// The lowest number that was free when it was made; 0 for every autogroup.
    #[inline(always)]
    pub fn css_id(self) -> u32 {
        field!(self.tg_css_id)
    }

    /// Tells it from earlier groups with the same index.
    #[inline(always)]
    pub fn serial(self) -> u32 {
        field!(self.tg_css_serial)
    }

    #[inline(always)]
    pub fn has_children(self) -> bool {
        let list = config!(layout.tg_css_children);
        read::<A, usize>(self.0, list) != self.0.wrapping_add(list.into())
    }

    /// The inode of its directory. An autogroup has none, and counts as the root.
    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        let node = read::<A, _>(field!(self.tg_css_cgroup), config!(layout.cgroup_kn));
        read::<A, u64>(node, config!(layout.kn_id)).max(Self::ROOT_CGROUP_ID)
    }
}

impl Group<Probed> {
    #[inline(always)]
    pub fn queue_on(self, run_queue: RunQueue<Probed>) -> Option<Queue<Probed>> {
        let queues = |group: Self| read::<Probed, usize>(group.0, config!(layout.tg_cfs_rq));
        let address = if config!(layout.tg_cfs_rq_is_per_cpu) == 0 {
            read::<Probed, _>(
                queues(self) + run_queue.cpu() as usize * size_of::<usize>(),
                0,
            )
        } else {
            // The root group's queue is part of the run queue, which gives away this CPU's offset.
            let root = Queue(
                run_queue.0 + usize::from(config!(layout.rq_cfs)),
                PhantomData,
            );
            queues(self).wrapping_add(root.0.wrapping_sub(queues(root.group())))
        };
        let queue = Queue::<Probed>(address, PhantomData);
        (queue.group().0 == self.0).then_some(queue)
    }
}
