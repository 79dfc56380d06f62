//! One thread's files in `/proc`.

use std::fs;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use pipe_core::model::scheduling::Cpus;

use super::text::{self, field, number};

/// `SCHED_FIFO`, `SCHED_RR` and `SCHED_DEADLINE`.
const REAL_TIME_POLICIES: [u32; 3] = [1, 2, 6];

/// Where the policy is in `stat`, counting from the field after the thread's name.
const POLICY_FIELD: usize = 38;

/// A thread at one instant. Its counters run from its birth.
#[derive(Clone, Debug)]
pub struct Thread {
    pub id: u32,
    pub read_at: Instant,
    pub ran: Duration,
    /// Without a wait that is still going on.
    pub waited: Duration,
    pub sleeps: u64,
    pub is_runnable: bool,
    pub is_real_time: bool,
    pub allowed: Cpus,
    pub process_id: u32,
}

/// Cgroups list threads by their ids in the agent's PID namespace. In a `/proc` that was mounted
/// for another, those ids are other threads.
pub fn ids_are_usable() -> bool {
    let own = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own.as_str())
}

pub fn read(id: u32, before: Option<&Thread>) -> io::Result<Thread> {
    let read_at = Instant::now();
    let schedstat = file(id, "schedstat")?;
    let mut times = (schedstat.split(' ')).map(|time| number(time).map(Duration::from_nanos));
    let mut time = || times.next().ok_or(ErrorKind::InvalidData)?;
    let (ran, waited) = (time()?, time()?);
    // Most threads sleep through a sample, and the other files cost several times as much.
    if let Some(before) = before.filter(|before| before.ran == ran && !before.is_runnable) {
        let before = before.clone();
        return Ok(Thread { read_at, ..before });
    }

    let (status, stat) = (file(id, "status")?, file(id, "stat")?);
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let policy = after_name.split(' ').nth(POLICY_FIELD).unwrap_or_default();
    Ok(Thread {
        id,
        read_at,
        ran,
        waited,
        sleeps: number(field(&status, "voluntary_ctxt_switches:")?)?,
        is_runnable: after_name.starts_with('R'),
        is_real_time: REAL_TIME_POLICIES.contains(&number(policy)?),
        allowed: text::cpus(field(&status, "Cpus_allowed_list:")?)?,
        process_id: number(field(&status, "Tgid:")?)?,
    })
}

/// Its cgroup in the cpuset hierarchy of cgroup v1.
pub fn cpuset_path(id: u32) -> io::Result<String> {
    let cgroups = file(id, "cgroup")?;
    let path = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (controllers.split(',').any(|name| name == "cpuset")).then_some(path)
    });
    Ok(path.ok_or(ErrorKind::NotFound)?.to_owned())
}

fn file(id: u32, name: &str) -> io::Result<String> {
    // Without `task`, `stat` would add up all the threads of the process.
    text::read(format!("/proc/{id}/task/{id}/{name}"))
}
