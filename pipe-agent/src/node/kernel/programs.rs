//! Loading and attaching the programs. Nothing is pinned, so all of it leaves with the process.

use std::error::Error as StdError;
use std::io::Read;

use aya::programs::{BtfTracePoint, FEntry, Iter, KProbe, Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use pipe_common::config::MISSING;
use pipe_core::model::node::HookMode;

use super::btf::Types;
use super::error::Error;
use super::error::root_cause;
use super::privileges;
use super::sizes::Sizes;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/pipe-ebpf.o"));

pub struct Programs {
    pub ebpf: Ebpf,
}

impl Programs {
    /// Creates the maps.
    pub fn load(types: &Types, sizes: &Sizes) -> Result<Self, Error> {
        privileges::lift_memory_limit();
        let config = sizes.config(types.layout);
        let mut loader = EbpfLoader::new();
        // The programs have no relocations for aya to resolve.
        loader
            .btf(None)
            .override_global("CONFIG", bytemuck::bytes_of(&config), true);
        for (map, entries) in sizes.entries() {
            loader.map_max_entries(map, entries);
        }
        let ebpf = loader
            .load(OBJECT)
            .map_err(|error| Error::refused("the eBPF maps", &error))?;
        Ok(Self { ebpf })
    }

    /// What every mode needs: the task iterator, and the scheduler's tracepoints.
    pub fn attach_scheduler(&mut self, btf: &Btf) -> Result<(), Error> {
        let loaded = self
            .task_iterator()
            .and_then(|task_iterator| task_iterator.load("task", btf));
        loaded.map_err(|error| Error::refused("the task iterator", &error))?;
        for (name, point) in [
            ("pipe_switch", "sched_switch"),
            ("pipe_migrate", "sched_migrate_task"),
        ] {
            let attach = |program: &mut Program| {
                let program: &mut BtfTracePoint = program.try_into()?;
                program.load(point, btf)?;
                program.attach()
            };
            attach(self.program(name))
                .map_err(|error| Error::refused("the scheduler's tracepoints", &error))?;
        }
        Ok(())
    }

    /// The mode asked for, or else the best that the kernel grants.
    pub fn attach_hooks(
        &mut self,
        asked: Option<HookMode>,
        types: &Types,
    ) -> Result<HookMode, Error> {
        if let Some(mode) = asked {
            return self.attach_mode(mode, types).map(|()| mode);
        }
        let granted = HookMode::ALL.into_iter().find(|&mode| {
            let attached = self.attach_mode(mode, types);
            attached
                .inspect_err(|error| tracing::debug!("{error}"))
                .is_ok()
        });
        Ok(granted.unwrap_or(HookMode::Tracepoint))
    }

    /// Attaches to the throttle points. If one is refused, the other may stay: each only adds to
    /// what `sched_switch` finds.
    pub fn attach_mode(&mut self, mode: HookMode, types: &Types) -> Result<(), Error> {
        // A kernel that notes the start of each episode needs no hook there.
        let needs_start = types.layout.cfs_rq_throttled_since == MISSING;
        let points = [("up", "tg_unthrottle_up"), ("down", "tg_throttle_down")];
        for (direction, function) in &points[..1 + usize::from(needs_start)] {
            let name = format!("pipe_{direction}_{}", mode.name());
            let attached = match mode {
                HookMode::Fentry => attach_fentry(self.program(&name), function, &types.btf),
                HookMode::Kprobe => attach_kprobe(self.program(&name), function),
                HookMode::Tracepoint => Ok(()),
            };
            attached.map_err(|error| Error::HookMode {
                mode: mode.name(),
                reason: root_cause(&error),
            })?;
        }
        Ok(())
    }

    /// Runs the task iterator, and returns what it wrote.
    pub fn iterate_tasks(&mut self) -> Result<Vec<u8>, Error> {
        let mut iterate = || -> Result<_, Box<dyn StdError>> {
            let task_iterator = self.task_iterator()?;
            let link = task_iterator.attach()?;
            let mut output = Vec::new();
            task_iterator
                .take_link(link)?
                .into_file()?
                .read_to_end(&mut output)?;
            Ok(output)
        };
        iterate().map_err(|error| Error::Read(root_cause(&*error)))
    }

    fn task_iterator(&mut self) -> Result<&mut Iter, ProgramError> {
        self.program("pipe_task_iter").try_into()
    }

    fn program(&mut self, name: &str) -> &mut Program {
        self.ebpf
            .program_mut(name)
            .expect("the embedded object has each program")
    }

    pub fn take_map(&mut self, name: &str) -> aya::maps::Map {
        self.ebpf
            .take_map(name)
            .expect("the embedded object has each map")
    }
}

fn attach_fentry(program: &mut Program, function: &str, btf: &Btf) -> Result<(), ProgramError> {
    let program: &mut FEntry = program.try_into()?;
    program.load(function, btf)?;
    program.attach().map(drop)
}

fn attach_kprobe(program: &mut Program, function: &str) -> Result<(), ProgramError> {
    let program: &mut KProbe = program.try_into()?;
    program.load()?;
    program.attach(function, 0).map(drop)
}
