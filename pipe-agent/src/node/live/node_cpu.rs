//! The CPU time of the whole node and of each CPU, from `/proc/stat`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::time::Duration;

use pipe_core::model::sample::NodeCpu;

use crate::node::kernel::CpuTime;

pub struct NodeCpuReader {
    /// Kept open, so that running out of descriptors cannot stop collection.
    file: File,
    text: String,
    seen: Seen,
}

impl NodeCpuReader {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            file: File::open("/proc/stat")?,
            text: String::new(),
            seen: Seen::default(),
        })
    }

    /// The time since the previous call: of the node, and of each online CPU in rising order.
    pub fn take(&mut self) -> io::Result<(NodeCpu, Vec<CpuTime>)> {
        self.text.clear();
        self.file.rewind()?;
        self.file.read_to_string(&mut self.text)?;
        let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
        (self.seen.advance(&self.text, tick)).ok_or(ErrorKind::InvalidData.into())
    }
}

/// Ticks so far, in the file's order: user, nice, system, idle, iowait, irq, softirq and steal.
/// The file is parsed here because `procfs` drops the CPUs' numbers, which have gaps if one is offline.
type Ticks = [u64; 8];

#[derive(Default)]
struct Seen {
    node: Times,
    cpus: BTreeMap<u16, Times>,
}

impl Seen {
    fn advance(&mut self, stat: &str, tick: Duration) -> Option<(NodeCpu, Vec<CpuTime>)> {
        let (mut node, mut cpus) = (None, Vec::new());
        for line in stat.lines().map_while(|line| line.strip_prefix("cpu")) {
            let (number, columns) = line.split_once(' ')?;
            let mut columns = columns.split_ascii_whitespace();
            let mut ticks = Ticks::default();
            for column in &mut ticks {
                *column = columns.next()?.parse().ok()?;
            }
            let now = Times::new(ticks, tick);
            if number.is_empty() {
                node = Some(self.node.advance(now));
                continue;
            }
            let cpu = number.parse().ok()?;
            // A CPU that has just come online has counted nothing that belongs to this sample.
            let grown = self.cpus.entry(cpu).or_insert(now).advance(now);
            cpus.push(CpuTime {
                cpu,
                idle: grown.idle,
                interrupted: grown.interrupts + grown.steal,
            });
        }
        (self.cpus).retain(|cpu, _| cpus.binary_search_by_key(cpu, |time| time.cpu).is_ok());
        let node = node.map(|grown| NodeCpu {
            busy: grown.threads + grown.interrupts,
            idle: grown.idle,
            steal: grown.steal,
        });
        Some((node?, cpus))
    }
}

#[derive(Clone, Copy, Default)]
struct Times {
    threads: Duration,
    interrupts: Duration,
    idle: Duration,
    steal: Duration,
}

impl Times {
    fn new([user, nice, system, idle, iowait, irq, softirq, steal]: Ticks, tick: Duration) -> Self {
        let time = |ticks: u64| Duration::from_micros(ticks * tick.as_micros() as u64);
        Self {
            threads: time(user + nice + system),
            interrupts: time(irq + softirq),
            idle: time(idle + iowait),
            steal: time(steal),
        }
    }

    /// Returns the growth. The kernel's idle and iowait times can step back a little.
    fn advance(&mut self, now: Self) -> Self {
        let growth = |seen: &mut Duration, now: Duration| {
            let grown = now.saturating_sub(*seen);
            *seen += grown;
            grown
        };
        Self {
            threads: growth(&mut self.threads, now.threads),
            interrupts: growth(&mut self.interrupts, now.interrupts),
            idle: growth(&mut self.idle, now.idle),
            steal: growth(&mut self.steal, now.steal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_keep_their_numbers_and_one_that_comes_online_starts_at_nothing() {
        let (mut seen, ms) = (Seen::default(), Duration::from_millis);
        let before = "cpu  9 0 0 9 0 0 0 0 0 0\ncpu2 9 0 0 9 0 0 0 0 0 0\nintr 1 2\n";
        let after = "cpu  19 1 2 39 4 5 6 7 0 0\n\
                     cpu1 500 0 0 500 0 500 0 0 0 0\n\
                     cpu2 19 1 2 39 4 5 6 7 0 0\nintr 1 2\n";
        seen.advance(before, ms(10)).unwrap();
        let (node, cpus) = seen.advance(after, ms(10)).unwrap();

        assert_eq!([node.busy, node.idle, node.steal], [240, 340, 70].map(ms));
        let cpus = Vec::from_iter(cpus.iter().map(|it| (it.cpu, it.idle, it.interrupted)));
        assert_eq!(cpus, [(1, ms(0), ms(0)), (2, ms(340), ms(180))]);
        assert!(seen.advance("cpu  1 2\n", ms(10)).is_none());
    }
}
