//! `pipe-agent serve` on a free port.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;

use crate::{Background, Finished, Scrape, Signal, agent, wait_for, wait_until};

pub struct Server {
    pub process: Background,
    pub address: SocketAddr,
}

impl Server {
    /// Runs `serve ARGS`, and returns once it is ready.
    pub fn start(args: &[&str]) -> Self {
        Self::spawn(agent(&["serve"]).args(args))
    }

    /// The same for any `serve` command line that has no `--listen` yet.
    pub fn spawn(command: &mut Command) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let mut process = Background::spawn(command.arg(format!("--listen={address}")));
        wait_until("the agent to be ready", || {
            process.assert_running();
            matches!(http_get(&format!("http://{address}/readyz")), Ok((200, _)))
        });
        Self { process, address }
    }

    /// The status and body.
    #[track_caller]
    pub fn get(&self, route: &str) -> (u16, String) {
        http_get(&format!("http://{}{route}", self.address)).expect("the agent does not answer")
    }

    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200, "{body}");
        Scrape::parse(body)
    }

    /// The first scrape of which `holds` is true.
    #[track_caller]
    pub fn scrape_when(&self, what: &str, mut holds: impl FnMut(&Scrape) -> bool) -> Scrape {
        wait_for(what, || Some(self.scrape()).filter(&mut holds))
    }

    /// A scrape that counts everything up to this call. The node's CPU time grows with each sample,
    /// and the first growth may be from a sample that was taken already.
    pub fn fresh_scrape(&self) -> Scrape {
        let clock = |scrape: &Scrape| scrape.sum("pipe_node_cpu_seconds_total", &[]);
        (0..2).fold(self.scrape(), |before, _| {
            self.scrape_when("the next sample", |now| clock(now) > clock(&before))
        })
    }

    /// Sends the signal and waits for the end.
    pub fn stop(self, signal: Signal) -> Finished {
        self.process.signal(signal);
        self.process.wait()
    }
}

pub fn free_port() -> u16 {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|l| l.local_addr());
    bound.expect("no free port on loopback").port()
}

/// The status and body, without any proxy that the environment names.
pub fn http_get(url: &str) -> Result<(u16, String), ureq::Error> {
    let mut response = ureq::get(url)
        .config()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(60)))
        .build()
        .call()?;
    let body = response.body_mut().with_config().read_to_string()?;
    Ok((response.status().as_u16(), body))
}
