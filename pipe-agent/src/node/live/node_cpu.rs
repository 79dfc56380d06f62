//! The whole node's CPU time, from `/proc/stat`.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use pipe_core::model::sample::NodeCpu;
use procfs::{FromReadSI, KernelStats, ProcResult, current_system_info};

pub struct NodeCpuReader {
    /// Kept open, so that running out of descriptors cannot stop collection.
    file: File,
    seen: NodeCpu,
}

impl NodeCpuReader {
    pub fn open() -> ProcResult<Self> {
        Ok(Self {
            file: File::open("/proc/stat")?,
            seen: NodeCpu::default(),
        })
    }

    /// The time since the previous call.
    pub fn take(&mut self) -> ProcResult<NodeCpu> {
        self.file.rewind()?;
        let cpu = KernelStats::from_read(&self.file, current_system_info())?.total;
        let interrupts = cpu.irq_ms().unwrap_or(0) + cpu.softirq_ms().unwrap_or(0);
        // The kernel's idle and iowait times can step back a little.
        let growth = |seen: &mut Duration, milliseconds| {
            let grown = Duration::from_millis(milliseconds).saturating_sub(*seen);
            *seen += grown;
            grown
        };
        Ok(NodeCpu {
            busy: growth(
                &mut self.seen.busy,
                cpu.user_ms() + cpu.nice_ms() + cpu.system_ms() + interrupts,
            ),
            idle: growth(
                &mut self.seen.idle,
                cpu.idle_ms() + cpu.iowait_ms().unwrap_or(0),
            ),
            steal: growth(&mut self.seen.steal, cpu.steal_ms().unwrap_or(0)),
        })
    }
}
