use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::stdout;

/// A network namespace with a loopback and no route out. It ends with its last clone and process.
#[derive(Clone)]
pub struct Network(Arc<File>);

impl Network {
    pub fn new() -> Result<Self> {
        let mut maker = Command::new("unshare")
            .args(["--net", "sh", "-c", "ip link set lo up && echo up && cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answer = maker.stdout.take().map(BufReader::new);
        let is_up = answer.is_some_and(|answer| answer.lines().next().is_some());
        let namespace = File::open(format!("/proc/{}/ns/net", maker.id()));
        maker.wait()?;
        ensure!(is_up, "cannot make a network namespace; run as root");
        Ok(Self(Arc::new(namespace?)))
    }

    /// A command that runs inside. It keeps the process id that spawning it gives.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (pid, fd) = (std::process::id(), self.0.as_raw_fd());
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/proc/{pid}/fd/{fd}"))
            .arg(program);
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command
    }

    /// Runs `work` on a thread inside: the sockets, threads and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let inside = scope.spawn(|| {
                move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            inside
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs `ip` inside, with these space-separated arguments.
    pub fn ip(&self, arguments: &str) -> Result<()> {
        stdout(self.command("ip").args(arguments.split(' '))).map(drop)
    }

    pub fn free_port(&self) -> Result<u16> {
        self.enter(|| Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port()))
    }

    /// The body of a successful answer to a plain HTTP request from inside.
    pub fn get(&self, url: &str, query: &[(&str, &str)]) -> Result<String> {
        self.enter(|| {
            let mut answer = ureq::get(url)
                .query_pairs(query.iter().copied())
                .config()
                .proxy(None)
                .http_status_as_error(false)
                .timeout_global(Some(super::PATIENCE))
                .build()
                .call()?;
            let (status, body) = (answer.status(), answer.body_mut().read_to_string()?);
            ensure!(status.is_success(), "{url} {query:?}: {status}: {body}");
            Ok(body)
        })
    }
}
