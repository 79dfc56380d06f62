//! Finding the built binaries, and running one in the background.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use procfs::process::Process;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Schedstat, wait_for};

/// A binary from `PIPE_TEST_BIN_DIR`, or else from the build that the caller belongs to.
pub fn binary(name: &str) -> PathBuf {
    let dir = env::var_os("PIPE_TEST_BIN_DIR").map_or_else(
        || {
            let mut dir = env::current_exe().expect("cannot find this executable");
            dir.pop();
            if dir.ends_with("deps") {
                dir.pop();
            }
            dir
        },
        PathBuf::from,
    );
    let path = dir.join(name);
    assert!(
        path.is_file(),
        "{path:?} is missing; run `cargo build --workspace --bins`"
    );
    path
}

/// `pipe-agent ARGS`. It takes its hook mode from `PIPE_HOOKS`, which it inherits.
pub fn agent(args: &[&str]) -> Command {
    let mut command = Command::new(binary("pipe-agent"));
    command.args(args);
    command
}

/// The same, in a mount namespace where the machine seems to have this many CPUs. The agent sizes
/// its maps for them, though only the real ones ever switch.
pub fn agent_seeing_cpus(online: u32, possible: u32, args: &[&str]) -> Command {
    let pretend = r#"
        mount -t tmpfs cpus /sys/devices/system/cpu &&
        echo "0-$(($1 - 1))" >/sys/devices/system/cpu/online &&
        echo "0-$(($2 - 1))" >/sys/devices/system/cpu/possible &&
        shift 2 && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", pretend, "sh"]);
    command.args([online, possible].map(|count| count.to_string()));
    command.arg(binary("pipe-agent")).args(args);
    command
}

/// The mode that `PIPE_HOOKS` asks for by name.
pub fn hook_mode() -> Option<String> {
    env::var("PIPE_HOOKS").ok().filter(|mode| mode != "auto")
}

/// A process whose output is kept. It is killed when dropped.
pub struct Background {
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Background {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    pub fn spawn_reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let (stdout, stderr) = (memory_file(), memory_file());
        command.stdout(share(&stdout)).stderr(share(&stderr));
        Self {
            child: spawn(command.stdin(input)),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("cannot send the signal");
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Summed over its live threads.
    pub fn schedstat(&self) -> Schedstat {
        let threads = crate::load::threads_of(self.pid());
        threads.iter().map(|thread| thread.schedstat).sum()
    }

    /// Those that any of its threads started.
    pub fn children(&self) -> Vec<Process> {
        let open = |pid: u32| Process::new(pid.cast_signed());
        let tasks = open(self.pid()).and_then(|it| it.tasks());
        let tasks = tasks.expect("cannot list the threads").flatten();
        let children = tasks.flat_map(|task| task.children().unwrap_or_default());
        children.flat_map(open).collect()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.status() {
            panic!("the process ended early, with {status}");
        }
    }

    pub fn ends_within(&mut self, time: Duration) -> bool {
        let start = Instant::now();
        wait_for("the time to pass", || match self.status() {
            Some(_) => Some(true),
            None => (start.elapsed() >= time).then_some(false),
        })
    }

    pub fn wait(mut self) -> Finished {
        Finished {
            status: wait_for("the process to end", || self.status()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot wait for the process")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        kill(&mut self.child);
        if thread::panicking() {
            eprintln!("standard error of {}:\n{}", self.pid(), self.stderr());
        }
    }
}

pub(crate) fn spawn(command: &mut Command) -> Child {
    command
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

pub(crate) fn kill(child: &mut Child) {
    // Both fail only if it has been reaped already.
    let _ = child.kill();
    let _ = child.wait();
}

/// Unlike a pipe it never fills, and unlike a disk it never puts the writer to sleep.
pub(crate) fn memory_file() -> File {
    let file = memfd_create("output", MemfdFlags::CLOEXEC).expect("cannot create a memory file");
    // Appending keeps the lines of several threads apart.
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND).expect("cannot set O_APPEND");
    file.into()
}

pub(crate) fn share(file: &File) -> File {
    file.try_clone().expect("cannot duplicate a descriptor")
}

pub(crate) fn contents(file: &File) -> String {
    let bytes = fs::read(format!("/proc/self/fd/{}", file.as_raw_fd()));
    String::from_utf8_lossy(&bytes.expect("cannot read the output")).into_owned()
}
