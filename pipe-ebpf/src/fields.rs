//! Reads the scheduler's structures, at the offsets that the loader found in the kernel's BTF.
//! [`pipe_common::kernel::scheduler`] says what each field means.

use core::marker::PhantomData;

use aya_ebpf::helpers::bpf_probe_read_kernel;
use pipe_common::config::MISSING;
use pipe_common::kernel::scheduler::{Group, Queue, RunQueue, Task};

use crate::config::config;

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
pub struct TaskStruct<A>(usize, PhantomData<A>);

impl<A: Access> TaskStruct<A> {
    const DEAD: u32 = 0x80;
    const MIGRATING: u8 = 2;
    const LOWEST_NORMAL_PRIORITY: i32 = 100;

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    #[inline(always)]
    fn on_rq(self) -> u8 {
        field!(self.task_on_rq)
    }
}

/// What only the programs that look at single threads read.
#[allow(dead_code, reason = "this file is part of two programs")]
impl<A: Access> TaskStruct<A> {
    #[inline(always)]
    pub fn process_id(self) -> u32 {
        field!(self.task_tgid)
    }

    /// The thread whose name is the process's.
    #[inline(always)]
    pub fn leader(self) -> Self {
        Self::at(field!(self.task_leader))
    }

    #[inline(always)]
    pub fn address_space(self) -> u64 {
        read::<Probed, _>(self.0, config!(layout.task_mm))
    }

    #[inline(always)]
    pub fn run_time(self) -> u64 {
        field!(self.task_runtime)
    }

    #[inline(always)]
    pub fn sleeps(self) -> u64 {
        field!(self.task_nvcsw)
    }

    #[inline(always)]
    pub fn started_at(self) -> u64 {
        field!(self.task_start_time)
    }
}

impl<A: Access> Task for TaskStruct<A> {
    type Queue = CfsRq<A>;

    #[inline(always)]
    fn id(self) -> u32 {
        field!(self.task_pid)
    }

    #[inline(always)]
    fn name(self) -> [u8; 16] {
        read::<Probed, _>(self.0, config!(layout.task_comm))
    }

    #[inline(always)]
    fn queue(self) -> CfsRq<A> {
        CfsRq(field!(self.task_cfs_rq), PhantomData)
    }

    #[inline(always)]
    fn queued_at(self) -> u64 {
        field!(self.task_last_queued)
    }

    #[inline(always)]
    fn run_delay(self) -> u64 {
        field!(self.task_run_delay)
    }

    #[inline(always)]
    fn last_ran_at(self) -> u64 {
        field!(self.task_last_arrival)
    }

    #[inline(always)]
    fn runs(self) -> u64 {
        field!(self.task_pcount)
    }

    #[inline(always)]
    fn charged_until(self) -> u64 {
        field!(self.task_exec_start)
    }

    #[inline(always)]
    fn is_dead(self) -> bool {
        let state: u32 = field!(self.task_state);
        state == Self::DEAD
    }

    #[inline(always)]
    fn is_running(self) -> bool {
        let on_cpu: u8 = field!(self.task_on_cpu);
        on_cpu != 0
    }

    #[inline(always)]
    fn is_queued(self) -> bool {
        self.on_rq() != 0
    }

    #[inline(always)]
    fn is_between_queues(self) -> bool {
        self.on_rq() == Self::MIGRATING
    }

    #[inline(always)]
    fn sleeps_on_queue(self) -> bool {
        let delayed: u8 = optional_field!(self.task_sched_delayed);
        delayed != 0
    }

    #[inline(always)]
    fn is_real_time(self) -> bool {
        let priority: i32 = field!(self.task_prio);
        priority < Self::LOWEST_NORMAL_PRIORITY
    }
}

/// A `cfs_rq`: one cgroup's queue on one CPU.
#[derive(Clone, Copy)]
pub struct CfsRq<A>(usize, PhantomData<A>);

impl<A: Access> Queue for CfsRq<A> {
    type Group = TaskGroup<A>;
    type RunQueue = Rq<A>;

    #[inline(always)]
    fn has_episode_clock(self) -> bool {
        config!(layout.cfs_rq_throttled_since) != MISSING
    }

    #[inline(always)]
    fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    fn run_queue(self) -> Rq<A> {
        Rq::at(field!(self.cfs_rq_rq))
    }

    #[inline(always)]
    fn group(self) -> TaskGroup<A> {
        TaskGroup::at(field!(self.cfs_rq_tg))
    }

    #[inline(always)]
    fn is_empty(self) -> bool {
        let queued: u32 = field!(self.cfs_rq_nr_queued);
        queued == 0
    }

    #[inline(always)]
    fn throttle_count(self) -> u32 {
        optional_field!(self.cfs_rq_throttle_count)
    }

    #[inline(always)]
    fn throttled_since(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_since)
    }

    #[inline(always)]
    fn throttled_time(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_time)
    }

    #[inline(always)]
    fn exhausted_at(self) -> u64 {
        optional_field!(self.cfs_rq_throttled_clock)
    }
}

/// An `rq`: one CPU.
#[derive(Clone, Copy)]
pub struct Rq<A>(usize, PhantomData<A>);

impl<A: Access> Rq<A> {
    /// Whether some thread of the node asks for core scheduling.
    #[inline(always)]
    pub fn core_enabled(self) -> u32 {
        optional_field!(self.rq_core_enabled)
    }

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }
}

impl<A: Access> RunQueue for Rq<A> {
    #[inline(always)]
    fn cpu(self) -> u32 {
        field!(self.rq_cpu)
    }

    #[inline(always)]
    fn clock(self) -> u64 {
        field!(self.rq_clock)
    }

    #[inline(always)]
    fn task_clock(self) -> u64 {
        field!(self.rq_clock_task)
    }
}

/// A `task_group`: a cgroup as the CPU controller knows it, or an autogroup.
#[derive(Clone, Copy)]
pub struct TaskGroup<A>(usize, PhantomData<A>);

impl<A: Access> TaskGroup<A> {
    const ROOT_CGROUP_ID: u64 = 1;

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }
}

impl<A: Access> Group for TaskGroup<A> {
    #[inline(always)]
    fn css_id(self) -> u32 {
        field!(self.tg_css_id)
    }

    #[inline(always)]
    fn serial(self) -> u32 {
        field!(self.tg_css_serial)
    }

    #[inline(always)]
    fn has_children(self) -> bool {
        let list = config!(layout.tg_css_children);
        read::<A, usize>(self.0, list) != self.0.wrapping_add(list.into())
    }

    #[inline(always)]
    fn cgroup_id(self) -> u64 {
        let node = read::<A, _>(field!(self.tg_css_cgroup), config!(layout.cgroup_kn));
        read::<A, u64>(node, config!(layout.kn_id)).max(Self::ROOT_CGROUP_ID)
    }

    #[inline(always)]
    fn parent_address(self) -> u64 {
        // A direct load would give what the verifier takes for a pointer.
        read::<Probed, _>(self.0, config!(layout.tg_parent))
    }
}

impl TaskGroup<Probed> {
    /// Its queue on that CPU, or `None` if this kernel keeps it where Pipe does not look.
    #[inline(always)]
    pub fn queue_on(self, run_queue: Rq<Probed>) -> Option<CfsRq<Probed>> {
        let queues = |group: Self| read::<Probed, usize>(group.0, config!(layout.tg_cfs_rq));
        let address = if config!(layout.tg_cfs_rq_is_per_cpu) == 0 {
            read::<Probed, _>(
                queues(self) + run_queue.cpu() as usize * size_of::<usize>(),
                0,
            )
        } else {
            // The root group's queue is part of the run queue, which gives away this CPU's offset.
            let root = CfsRq(
                run_queue.0 + usize::from(config!(layout.rq_cfs)),
                PhantomData,
            );
            queues(self).wrapping_add(root.0.wrapping_sub(queues(root.group())))
        };
        let queue = CfsRq::<Probed>(address, PhantomData);
        (queue.group().0 == self.0).then_some(queue)
    }
}
