//! Finds the scheduler's fields in the running kernel's BTF. Vendors backport, so every difference
//! between kernels is detected by field, never by version.

use std::path::{Path, PathBuf};

use pipe_common::config::{Layout, MISSING};

use super::btf_format::Btf;
use super::error::{Error, root_cause};

/// What Pipe needs to know of the kernel's types.
pub struct Types {
    pub path: PathBuf,
    pub layout: Layout,
    /// PREEMPT_RT, on which an ordinary lock puts its waiter to sleep.
    pub is_real_time: bool,
    /// Whether the lock of an eBPF ring buffer is such a lock.
    pub ring_buffer_can_sleep: bool,
}

impl Types {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
        let kernel = Btf::parse(&bytes).map_err(|error| unreadable(path, &error))?;
        // Only a lock that can sleep has an owner.
        let can_sleep = |lock| kernel.field(&format!("{lock}.lock.owner")).is_some();
        Ok(Self {
            path: path.to_owned(),
            layout: layout(&kernel)?,
            is_real_time: can_sleep("spinlock"),
            ring_buffer_can_sleep: can_sleep("bpf_ringbuf.spinlock"),
        })
    }

    /// All types, as aya wants them for loading a program. They take about 25 MiB, and so does the
    /// copy that every `EbpfLoader` makes for itself, so the two must not be alive together.
    pub(super) fn for_loading(&self) -> Result<aya::Btf, Error> {
        aya::Btf::parse_file(&self.path, aya::Endianness::default())
            .map_err(|error| unreadable(&self.path, &error))
    }
}

fn unreadable(path: &Path, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::lack_of_files(error).unwrap_or_else(|| Error::Btf {
        path: path.to_owned(),
        reason: root_cause(error),
    })
}

fn layout(kernel: &Btf) -> Result<Layout, Error> {
    const POINTER: &[usize] = &[8];
    const U64: &[usize] = &[8];
    const U32: &[usize] = &[4];
    // Of these the programs read only the low end, which comes first.
    const BYTE_OR_MORE: &[usize] = &[1, 4];
    const U32_OR_MORE: &[usize] = &[4, 8];

    // The verifier accepts a wrong offset to a number without a word, so sizes are checked here.
    let optional = |paths: &[&str], sizes: &[usize]| {
        let mut found = paths.iter().filter_map(|path| kernel.field(path));
        found
            .find(|field| sizes.contains(&field.size))
            .and_then(|field| field.offset.try_into().ok())
            .unwrap_or(MISSING)
    };
    let required = |paths: &[&str], sizes| match optional(paths, sizes) {
        MISSING => Err(Error::Field(paths[0].to_owned())),
        offset => Ok(offset),
    };
    let throttled_time = [
        "cfs_rq.throttled_clock_self_time",
        "cfs_rq.throttled_clock_pelt_time",
        "cfs_rq.throttled_clock_task_time",
    ];

    Ok(Layout {
        task_state: required(&["task_struct.__state", "task_struct.state"], U32_OR_MORE)?,
        task_pid: required(&["task_struct.pid"], U32)?,
        task_cfs_rq: required(&["task_struct.se.cfs_rq"], POINTER)?,
        task_run_delay: required(&["task_struct.sched_info.run_delay"], U64)?,
        task_last_queued: required(&["task_struct.sched_info.last_queued"], U64)?,
        task_last_arrival: required(&["task_struct.sched_info.last_arrival"], U64)?,
        task_pcount: required(&["task_struct.sched_info.pcount"], U64)?,
        task_on_rq: required(&["task_struct.on_rq"], BYTE_OR_MORE)?,
        task_on_cpu: required(&["task_struct.on_cpu"], BYTE_OR_MORE)?,
        task_prio: required(&["task_struct.prio"], U32)?,
        task_comm: required(&["task_struct.comm"], &[16, 32, 64])?,
        task_sched_delayed: optional(&["task_struct.se.sched_delayed"], BYTE_OR_MORE),
        cfs_rq_rq: required(&["cfs_rq.rq"], POINTER)?,
        cfs_rq_tg: required(&["cfs_rq.tg"], POINTER)?,
        cfs_rq_nr_queued: required(&["cfs_rq.nr_queued", "cfs_rq.nr_running"], U32)?,
        cfs_rq_throttle_count: optional(&["cfs_rq.throttle_count"], U32),
        cfs_rq_throttled_clock: optional(&["cfs_rq.throttled_clock"], U64),
        cfs_rq_throttled_since: optional(&["cfs_rq.throttled_clock_self"], U64),
        cfs_rq_throttled_time: optional(&throttled_time, U64),
        rq_clock: required(&["rq.clock"], U64)?,
        rq_clock_task: required(&["rq.clock_task"], U64)?,
        rq_cpu: required(&["rq.cpu"], U32)?,
        rq_cfs: kernel
            .field("rq.cfs")
            .and_then(|field| field.offset.try_into().ok())
            .ok_or(Error::Field("rq.cfs".into()))?,
        tg_css_id: required(&["task_group.css.id"], U32)?,
        tg_css_serial: required(&["task_group.css.serial_nr"], U64)?,
        tg_css_cgroup: required(&["task_group.css.cgroup"], POINTER)?,
        tg_cfs_rq: required(&["task_group.cfs_rq"], POINTER)?,
        tg_cfs_rq_is_per_cpu: (kernel.field("task_group.cfs_rq"))
            .is_some_and(|field| kernel.points_to_structure(field))
            .into(),
        cgroup_kn: required(&["cgroup.kn"], POINTER)?,
        kn_id: required(&["kernfs_node.id"], U64)?,
        tg_css_children: required(&["task_group.css.children.next"], POINTER)?,
        tg_parent: required(&["task_group.parent"], POINTER)?,
        task_exec_start: required(&["task_struct.se.exec_start"], U64)?,
        rq_core_enabled: optional(&["rq.core_enabled"], U32),
        task_tgid: required(&["task_struct.tgid"], U32)?,
        task_leader: required(&["task_struct.group_leader"], POINTER)?,
        task_mm: required(&["task_struct.mm"], POINTER)?,
        task_runtime: required(&["task_struct.se.sum_exec_runtime"], U64)?,
        task_nvcsw: required(&["task_struct.nvcsw"], U64)?,
        task_start_time: required(&["task_struct.start_time"], U64)?,
    })
}
