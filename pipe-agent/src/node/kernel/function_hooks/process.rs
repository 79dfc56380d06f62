//! The agent's end of the holder's process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use pipe_common::config::MISSING;
use pipe_core::model::node::HookMode;
use rustix::io::{FdFlags, fcntl_setfd};

use super::POLL_INTERVAL;
use super::answer::Answer;
use crate::node::kernel::btf::Types;
use crate::node::kernel::programs::Programs;

/// How long the agent waits at its end for the kernel to detach the hooks.
const PATIENCE_AT_END: Duration = Duration::from_millis(1500);

pub struct HolderProcess {
    child: Child,
    /// The holder's standard input, output and error. It shares none of the agent's, or whoever
    /// reads the agent's output to its end would wait for the kernel too.
    socket: BufReader<UnixStream>,
    partial_line: Vec<u8>,
}

impl HolderProcess {
    pub fn spawn(programs: &Programs, types: &Types, modes: &[HookMode]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let theirs = OwnedFd::from(theirs);

        // This path leads to the running program, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pipe-agent").arg("hold-hooks");
        command.arg("--btf").arg(&types.path);
        // A kernel that notes the start of each episode needs no hook there.
        if types.layout.cfs_rq_throttled_since == MISSING {
            command.arg("--with-start");
        }
        command.args(modes.iter().map(|mode| format!("--try={}", mode.name())));
        let maps: Vec<_> = programs.map_descriptors().collect();
        let flag = |&(name, map): &(&str, BorrowedFd)| format!("--map={name}={}", map.as_raw_fd());
        command.args(maps.iter().map(flag));
        if tracing::enabled!(tracing::Level::DEBUG) {
            command.arg("--verbose");
        }
        command.stdin(theirs.try_clone()?);
        command.stdout(theirs.try_clone()?).stderr(theirs);
        // Ctrl-C is for the agent, which still takes its last sample.
        command.process_group(0);

        let set_on_maps = |flags| maps.iter().try_for_each(|(_, map)| fcntl_setfd(map, flags));
        set_on_maps(FdFlags::empty())?;
        let child = command.spawn();
        set_on_maps(FdFlags::CLOEXEC)?;
        Ok(Self {
            child: child?,
            socket: BufReader::new(ours),
            partial_line: Vec::new(),
        })
    }

    /// Lets the holder begin its work.
    pub fn begin(&mut self) {
        // This fails only if the holder has ended, which its next answer says.
        let _ = self.socket.get_mut().write_all(b"\n");
    }

    pub fn is_runnable(&self) -> bool {
        let process = procfs::process::Process::new(self.child.id().cast_signed());
        let stat = process.and_then(|process| process.stat());
        stat.is_ok_and(|stat| stat.state == 'R')
    }

    /// Never waits.
    pub fn next_answer(&mut self) -> Option<Answer> {
        loop {
            match self.socket.read_until(b'\n', &mut self.partial_line) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                Ok(0) | Err(_) => return Some(Answer::Failed("their process has ended".into())),
                Ok(_) => {}
            }
            let line = std::mem::take(&mut self.partial_line);
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            match Answer::parse(&line) {
                Some(answer) => return Some(answer),
                None => tracing::debug!("{line}"),
            }
        }
    }
}

impl Drop for HolderProcess {
    fn drop(&mut self) {
        // It is our own child and has not been reaped, so this cannot fail.
        let _ = self.child.kill();
        let deadline = Instant::now() + PATIENCE_AT_END;
        while let Ok(None) = self.child.try_wait() {
            if Instant::now() >= deadline {
                return tracing::warn!(
                    "the kernel still holds the function hooks, in process {}; that process ends \
                     by itself once every starving thread has run",
                    self.child.id()
                );
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
