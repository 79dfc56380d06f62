//! What the loader fixes before the verifier runs. The verifier sees each value as a constant, so
//! the programs may load kernel fields directly, and code for other kernels is removed.

use bytemuck::{Pod, Zeroable};

/// The offset of a field that this kernel lacks.
pub const MISSING: u16 = u16::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Config {
    pub layout: Layout,
    /// How many CPUs the maps have room for. Those with a higher number are not measured.
    pub cpus: u32,
    /// How many queue states each CPU has; a power of two.
    pub queues_per_cpu: u32,
    /// See [`PerCpuCounters`](crate::counter::PerCpuCounters).
    pub lines_per_cpu: u32,
    /// The array of threads has 2 to this power cache lines, of four records each.
    pub thread_line_bits: u32,
    /// A wait of this length or more is sent as an event, within the cap.
    pub event_threshold: u64,
    /// The caps on events, for each CPU.
    pub waits_per_second: u32,
    pub episodes_per_second: u32,
}

/// Byte offsets of kernel fields, each named after its structure and member.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub task_state: u16,
    pub task_pid: u16,
    pub task_cfs_rq: u16,
    pub task_run_delay: u16,
    pub task_last_queued: u16,
    pub task_on_rq: u16,
    pub cfs_rq_rq: u16,
    pub cfs_rq_tg: u16,
    pub cfs_rq_throttle_count: u16,
    /// From 6.6: when the current episode began, or 0.
    pub cfs_rq_throttled_since: u16,
    /// The sum of finished episodes. Without `throttled_since`, it runs on the load-tracking clock
    /// and grows for queues that hold no thread, too.
    pub cfs_rq_throttled_time: u16,
    pub rq_clock: u16,
    pub rq_clock_task: u16,
    pub tg_css_id: u16,
    pub tg_css_serial: u16,

    pub task_pcount: u16,
    pub task_last_arrival: u16,
    pub task_on_cpu: u16,
    pub task_prio: u16,
    pub task_comm: u16,
    pub task_sched_delayed: u16,
    pub cfs_rq_nr_queued: u16,
    pub cfs_rq_throttled_clock: u16,
    pub rq_cpu: u16,
    pub rq_cfs: u16,
    pub tg_css_cgroup: u16,
    pub tg_cfs_rq: u16,
    /// Not an offset: 1 where `tg_cfs_rq` is a per-CPU pointer (from 7.2), 0 where it is an array.
    pub tg_cfs_rq_is_per_cpu: u16,
    pub cgroup_kn: u16,
    pub kn_id: u16,
    pub tg_css_children: u16,
    pub tg_parent: u16,
    pub task_exec_start: u16,
    pub rq_core_enabled: u16,

    pub task_tgid: u16,
    pub task_leader: u16,
    pub task_mm: u16,
    pub task_runtime: u16,
    pub task_nvcsw: u16,
    pub task_start_time: u16,
}
