//! The programs that take turns on the scheduler.

use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf};
use pipe_tests::{Background, Profile, Server, binary, descriptors, wait_until};

#[derive(Clone, Copy)]
pub enum Observer<'a> {
    Nothing,
    EmptyHook,
    Runqlat,
    Pipe,
    /// `profile --stacks`, which has every program attached.
    Everything,
    /// Another build of `pipe-agent`.
    OtherPipe(&'a Path),
}

/// Detaches when dropped.
pub enum Attached {
    Here(#[expect(dead_code, reason = "held until dropped")] Option<Ebpf>),
    In(Background),
    Profiling(Profile),
}

impl Observer<'_> {
    pub const USUAL: [Self; 5] = [
        Self::Nothing,
        Self::EmptyHook,
        Self::Runqlat,
        Self::Pipe,
        Self::Everything,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::EmptyHook => "empty hook",
            Self::Runqlat => "runqlat",
            Self::Pipe => "Pipe",
            Self::Everything => "with stacks",
            Self::OtherPipe(_) => "other Pipe",
        }
    }

    /// Pipe's caps on events take their lasting value with its first sample.
    pub fn settling_time(self) -> Duration {
        let is_pipe = matches!(self, Self::Pipe | Self::Everything | Self::OtherPipe(_));
        Duration::from_millis(if is_pipe { 1050 } else { 0 })
    }

    pub fn attach(self) -> Result<Attached> {
        Ok(match self {
            Self::Nothing => Attached::Here(None),
            Self::EmptyHook => Attached::Here(Some(empty_hook()?)),
            Self::Runqlat => {
                let mut runqlat = Background::spawn(&mut Command::new("runqlat"));
                wait_until("runqlat's three hooks", || {
                    runqlat.assert_running();
                    descriptors(runqlat.pid(), "link_id:", "prog_id:").len() >= 3
                });
                Attached::In(runqlat)
            }
            Self::Pipe => Attached::In(Server::start(&[]).process),
            Self::Everything => Attached::Profiling(Profile::start(&["--stacks"])),
            Self::OtherPipe(agent) => {
                Attached::In(Server::spawn(Command::new(agent).arg("serve")).process)
            }
        })
    }
}

impl Attached {
    /// Summed over its programs, while the kernel has been timing them.
    pub fn run_time(&self) -> Duration {
        let pid = match self {
            Self::Here(_) => process::id(),
            Self::In(process) => process.pid(),
            Self::Profiling(profile) => profile.process.pid(),
        };
        let by_program = descriptors(pid, "prog_id:", "run_time_ns:");
        Duration::from_nanos(by_program.values().sum())
    }
}

fn empty_hook() -> Result<Ebpf> {
    let target = binary("pipe-agent")
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("ebpf");
    let mut ebpf = Ebpf::load_file(pipe_build::object_path(&target).with_file_name("empty-hook"))?;
    let program: &mut BtfTracePoint = ebpf
        .program_mut("empty_hook")
        .context("no empty hook")?
        .try_into()?;
    program.load("sched_switch", &Btf::from_sys_fs()?)?;
    program.attach()?;
    Ok(ebpf)
}
