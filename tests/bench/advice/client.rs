//! An open-loop client: it sends at random instants, whether or not earlier requests are answered.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, ensure};
use pipe_tests::Delays;
use rustix::thread::{CpuSet, sched_setaffinity};

/// The servers run on CPU 1.
const CLIENT_CPU: usize = 0;
const VISITS_PER_SECOND: f64 = 25.0;
/// They are sent at once, as for the parts of a page.
const REQUESTS_PER_VISIT: usize = 4;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Traffic {
    pub request: &'static str,
    /// How one line of each good answer ends.
    pub answer: &'static str,
}

impl Traffic {
    /// Each latency counts from when the request was due. Every call has the same arrivals.
    pub fn send(self, socket: &Path, duration: Duration) -> Result<Delays> {
        let mut random = fastrand::Rng::with_seed(1);
        let gap = || Duration::from_secs_f64(-(1.0 - random.f64()).ln() / VISITS_PER_SECOND);
        let arrivals = iter::repeat_with(gap).scan(Duration::ZERO, |now, gap| {
            *now += gap;
            (*now < duration).then_some(*now)
        });
        let arrivals = arrivals.flat_map(|arrival| [arrival; REQUESTS_PER_VISIT]);
        let arrivals: Vec<_> = arrivals.collect();

        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let start = Instant::now();
        let due = || arrivals.iter().map(|&arrival| start + arrival);
        thread::scope(|scope| {
            let asking = scope.spawn(|| self.ask(&stream, due()));
            let latencies = scope.spawn(|| self.listen(&stream, due())).join();
            asking.join().expect("the client panicked")?;
            latencies.expect("the client panicked")
        })
    }

    fn ask(self, mut stream: &UnixStream, due: impl Iterator<Item = Instant>) -> Result<()> {
        leave_the_servers_cpu()?;
        for instant in due {
            thread::sleep(instant.saturating_duration_since(Instant::now()));
            stream.write_all(self.request.as_bytes())?;
        }
        Ok(())
    }

    fn listen(self, stream: &UnixStream, due: impl Iterator<Item = Instant>) -> Result<Delays> {
        leave_the_servers_cpu()?;
        let mut answers = BufReader::new(stream);
        let latency = |instant: Instant| {
            let mut line = Vec::new();
            while !line.ends_with(self.answer.as_bytes()) {
                line.clear();
                let read = answers.read_until(b'\n', &mut line);
                ensure!(
                    read.context("no good answer came")? > 0,
                    "the server hung up"
                );
            }
            Ok(instant.elapsed())
        };
        due.map(latency).collect()
    }
}

fn leave_the_servers_cpu() -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(CLIENT_CPU);
    Ok(sched_setaffinity(None, &cpus)?)
}
