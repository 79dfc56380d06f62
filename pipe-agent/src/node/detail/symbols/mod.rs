//! Names for addresses, found by a child process.
//!
//! Symbol files belong to other people's containers. One may be damaged or huge, may shrink while
//! it is mapped, or may lie on a file system that never answers. The child has bounded memory and
//! time, and all that its death costs is the names of one process.

pub mod child;
mod code;
mod perf_map;

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::node::failures::Failure;

/// For one process's addresses. The first look at a large program takes some tenths of a second.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    /// When it was sampled. If it has another now, it runs another program.
    pub name: Vec<u8>,
}

/// What is at one address.
#[derive(Serialize, Deserialize)]
pub struct Symbol {
    /// Of its function or, in brackets, of its file.
    pub name: Arc<str>,
    pub is_code: bool,
    /// Where its function begins.
    pub start: Option<u64>,
    /// Whether its function has set up a frame pointer by then, where that can be told.
    pub has_frame: Option<bool>,
    /// Whether an instruction that begins here returns, so that the frame is gone again.
    pub is_return: bool,
    /// If the address is the last byte of a direct call, what that calls.
    pub calls: Option<u64>,
}

/// One line of JSON. No process stands for the kernel.
type Question = (Option<Process>, Vec<u64>);
/// One line of JSON. The error says why the process could not be read.
type Answer = Result<Vec<Symbol>, String>;

pub struct Symbolizer {
    child: Option<Connection>,
    /// Those that cost a child its life.
    given_up: HashSet<Option<Process>>,
    deadline: Arc<OnceLock<Instant>>,
}

impl Symbolizer {
    /// Once `deadline` is set, no answer is waited for past it.
    pub fn new(deadline: Arc<OnceLock<Instant>>) -> Self {
        Self {
            child: None,
            given_up: HashSet::new(),
            deadline,
        }
    }

    /// Lets go of every file that was opened so far.
    pub fn forget(&mut self) {
        self.child = None;
    }

    /// One for each address, unless the process cannot be read.
    pub fn look_up(&mut self, process: Option<Process>, addresses: &[u64]) -> Option<Vec<Symbol>> {
        if self.given_up.contains(&process) || self.is_late() {
            return None;
        }
        let whose =
            (process.as_ref()).map_or("the kernel".into(), |it| format!("process {}", it.id));
        let (question, is_fresh) = ((process.clone(), addresses.to_vec()), self.child.is_none());
        let answer = match self.ask(&question) {
            // It may have been the files of other processes that filled the child's memory.
            Err(error) if !is_fresh && error.kind() != ErrorKind::TimedOut => self.ask(&question),
            answer => answer,
        };
        match answer {
            Ok(Ok(symbols)) => return Some(symbols),
            Ok(Err(reason)) => tracing::debug!("no symbols for {whose}: {reason}"),
            Err(error) => {
                Failure::Symbols.report(format_args!("gave up on the symbols of {whose}: {error}"));
                self.child = None;
                self.given_up.insert(process);
            }
        }
        None
    }

    fn is_late(&self) -> bool {
        self.deadline.get().is_some_and(|&it| Instant::now() >= it)
    }

    fn ask(&mut self, question: &Question) -> io::Result<Answer> {
        let mut child = self.child.take().map_or_else(Connection::spawn, Ok)?;
        let mut line = serde_json::to_vec(question)?;
        line.push(b'\n');
        child.socket.get_mut().write_all(&line)?;
        line.clear();
        let asked_at = Instant::now();
        while let Err(error) = child.socket.read_until(b'\n', &mut line) {
            if error.kind() != ErrorKind::WouldBlock {
                return Err(error);
            } else if asked_at.elapsed() >= PATIENCE || self.is_late() {
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    "reading them took too long",
                ));
            }
        }
        let died = |_| io::Error::other("a file is damaged, or needs too much memory");
        let answer = serde_json::from_slice(&line).map_err(died)?;
        self.child = Some(child);
        Ok(answer)
    }
}

struct Connection {
    process: Option<Child>,
    socket: BufReader<UnixStream>,
}

impl Connection {
    fn spawn() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let theirs = OwnedFd::from(theirs);
        // This path leads to the running program, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pipe-agent").arg("find-symbols");
        // The allocator would reserve 1 GiB at once, before the child can limit its own memory.
        command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
        command.stdin(theirs.try_clone()?).stdout(theirs);
        // Ctrl-C is for the agent, which still names its last samples.
        command.stderr(Stdio::null()).process_group(0);
        Ok(Self {
            process: Some(command.spawn()?),
            socket: BufReader::new(ours),
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // It is our own child and has not been reaped, so this cannot fail.
            let _ = process.kill();
            // A file system that never answers can keep even a killed process.
            let _ = std::thread::Builder::new().spawn(move || process.wait());
        }
    }
}
