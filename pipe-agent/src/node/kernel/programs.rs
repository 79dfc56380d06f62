//! Loading and attaching the programs. Nothing is pinned, so all of it leaves with the process.

use std::error::Error as StdError;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use aya::maps::Map;
use aya::programs::{BtfTracePoint, FEntry, Iter, KProbe, Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use pipe_core::model::node::HookMode;

use super::btf::Types;
use super::error::Error;
use super::error::root_cause;
use super::privileges;
use super::sizes::Sizes;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/pipe-ebpf.o"));

/// The programs have no relocations for aya to resolve, so it needs none of the kernel's types.
pub(super) fn loader<'a>() -> EbpfLoader<'a> {
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    // That freed its copy of them. Unless those pages go back now, what is loaded next lands in them
    // and keeps them resident.
    mimalloc::collect(true);
    loader
}

pub struct Programs {
    pub ebpf: Ebpf,
}

impl Programs {
    /// Creates the maps.
    pub fn load(types: &Types, sizes: &Sizes) -> Result<Self, Error> {
        privileges::lift_memory_limit();
        let config = sizes.config(types.layout);
        let mut loader = loader();
        loader.override_global("CONFIG", bytemuck::bytes_of(&config), true);
        for (map, entries) in sizes.entries() {
            loader.map_max_entries(map, entries);
        }
        Self::load_by(loader)
    }

    /// Creates maps of the smallest size, for a process that replaces them with the agent's.
    pub(super) fn load_with_placeholders() -> Result<Self, Error> {
        Self::load_by(loader())
    }

    fn load_by(mut loader: EbpfLoader) -> Result<Self, Error> {
        let ebpf = loader
            .load(OBJECT)
            .map_err(|error| Error::refused("the eBPF maps", &error))?;
        Ok(Self { ebpf })
    }

    /// What every mode needs: the task iterator, and the scheduler's tracepoints.
    pub fn attach_scheduler(&mut self, types: &Types) -> Result<(), Error> {
        let btf = &types.for_loading()?;
        load_iterator(self.program("pipe_task_iter"), btf)?;
        attach_tracepoint(self.program("pipe_switch"), "sched_switch", btf)?;
        attach_tracepoint(self.program("pipe_migrate"), "sched_migrate_task", btf)
    }

    /// This can take minutes, so only the holder of the [function hooks](super::function_hooks)
    /// calls it. If one point is refused, the other may stay: each only adds to what `sched_switch`
    /// finds.
    pub(super) fn attach_throttle_points(
        &mut self,
        mode: HookMode,
        with_start: bool,
        btf: &Path,
    ) -> Result<(), Box<dyn StdError>> {
        let points = [("up", "tg_unthrottle_up"), ("down", "tg_throttle_down")];
        let btf = (mode == HookMode::Fentry).then(|| Btf::parse_file(btf, Endianness::default()));
        let btf = btf.transpose()?;
        for (direction, function) in &points[..1 + usize::from(with_start)] {
            let program = self.program(&format!("pipe_{direction}_{}", mode.name()));
            match &btf {
                Some(btf) => attach_fentry(program, function, btf)?,
                None => attach_kprobe(program, function)?,
            }
        }
        Ok(())
    }

    /// Of the maps that have not been taken, each with its name.
    pub(super) fn map_descriptors(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        self.ebpf.maps().map(|(name, map)| match map {
            Map::Array(map)
            | Map::LruHashMap(map)
            | Map::PerCpuArray(map)
            | Map::RingBuf(map)
            | Map::Stack(map) => (name, map.fd().as_fd()),
            _ => unreachable!("the embedded object has no other kind of map"),
        })
    }

    /// Runs the task iterator, and returns what it wrote.
    pub fn iterate_tasks(&mut self) -> Result<Vec<u8>, Error> {
        iterate(self.program("pipe_task_iter"))
    }

    fn program(&mut self, name: &str) -> &mut Program {
        self.ebpf
            .program_mut(name)
            .expect("the embedded object has each program")
    }

    pub fn take_map(&mut self, name: &str) -> Map {
        self.ebpf
            .take_map(name)
            .expect("the embedded object has each map")
    }
}

pub(super) fn load_iterator(program: &mut Program, btf: &Btf) -> Result<(), Error> {
    let loaded = <&mut Iter>::try_from(program).and_then(|it| it.load("task", btf));
    loaded.map_err(|error| Error::refused("the task iterator", &error))
}

/// Runs an iterator, and returns what it wrote.
pub(super) fn iterate(program: &mut Program) -> Result<Vec<u8>, Error> {
    let mut iterate = || -> Result<_, Box<dyn StdError>> {
        let iterator: &mut Iter = program.try_into()?;
        let (link, mut output) = (iterator.attach()?, Vec::new());
        let mut file = iterator.take_link(link)?.into_file()?;
        file.read_to_end(&mut output)?;
        Ok(output)
    };
    iterate().map_err(|error| Error::Read(root_cause(&*error)))
}

pub(super) fn attach_tracepoint(
    program: &mut Program,
    point: &str,
    btf: &Btf,
) -> Result<(), Error> {
    let mut attach = || {
        let program: &mut BtfTracePoint = program.try_into()?;
        program.load(point, btf)?;
        program.attach().map(drop)
    };
    attach().map_err(|error| Error::refused("the scheduler's tracepoints", &error))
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
