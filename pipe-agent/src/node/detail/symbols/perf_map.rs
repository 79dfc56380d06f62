//! The file in which a JIT names its code, with a line of `START SIZE NAME` for each function.
//!
//! blazesym refuses the JVM's `0x`, and a last line that is still being written. Nor does it let a
//! later line replace an earlier one, as it must where a JIT uses its memory again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use rustix::fs::{Mode, OFlags, ResolveFlags};

/// Of a longer file, only the latest lines are read.
const MOST_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct PerfMap {
    /// By start: each function's end and name.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    /// The end of the last whole line that was read.
    read_to: u64,
}

impl PerfMap {
    /// With the lines that were added since. A process that has no readable file has no names.
    pub fn refreshed(mut self, process: &procfs::process::Process) -> Self {
        if let Err(error) = open(process).and_then(|file| self.read_on(file)) {
            tracing::debug!("{error:#}");
        }
        self
    }

    /// The addresses and the name of the function at `address`.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let (&start, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, name))
    }

    fn read_on(&mut self, mut file: impl Read + Seek) -> anyhow::Result<()> {
        let length = file.seek(SeekFrom::End(0))?;
        if length < self.read_to {
            *self = Self::default();
        }
        let from = self.read_to.max(length.saturating_sub(MOST_BYTES));
        file.seek(SeekFrom::Start(from))?;
        let mut bytes = Vec::new();
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        let whole = bytes
            .iter()
            .rposition(|&it| it == b'\n')
            .map_or(0, |at| at + 1);
        let is_cut = std::mem::replace(&mut self.read_to, from + whole as u64) < from;
        for line in String::from_utf8_lossy(&bytes[..whole])
            .lines()
            .skip(is_cut.into())
        {
            self.add(line);
        }
        Ok(())
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let (start, size) = (number()?, number()?);
        let (end, name) = (start.checked_add(size)?, fields.next()?);
        while let Some((&stale, _)) =
            (self.functions.range(..end).next_back()).filter(|it| it.1.0 > start)
        {
            self.functions.remove(&stale);
        }
        self.functions.insert(start, (end, name.into()));
        Some(())
    }
}

/// The file is in the process's own `/tmp`, under the id that it has in its own namespace. No link
/// leads out of that container, and a FIFO is not waited for.
fn open(process: &procfs::process::Process) -> anyhow::Result<File> {
    let own_id = process.status()?.nstgid.and_then(|mut ids| ids.pop());
    let path = format!("tmp/perf-{}.map", own_id.unwrap_or(process.pid));
    let root = File::open(format!("/proc/{}/root", process.pid))?;
    let found = rustix::fs::openat2(
        root,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::IN_ROOT,
    )?;
    let found = File::from(found);
    anyhow::ensure!(found.metadata()?.is_file(), "the perf map is no plain file");
    Ok(File::open(format!(
        "/proc/self/fd/{}",
        std::os::fd::AsRawFd::as_raw_fd(&found)
    ))?)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn the_latest_whole_line_names_an_address() {
        let mut text =
            b"100 20 JS:*old a.js:1\r\nno line\n0x0200 0x10 int A.b(int)\n\xff\n110 20 JS:*ne"
                .to_vec();
        let mut map = PerfMap::default();
        map.read_on(Cursor::new(&text)).unwrap();
        let names = |map: &PerfMap| {
            [0x100, 0x11f, 0x120, 0x20f].map(|it| map.find(it).map_or("-", |it| it.1).to_owned())
        };
        assert_eq!(
            names(&map),
            ["JS:*old a.js:1", "JS:*old a.js:1", "-", "int A.b(int)"]
        );

        text.extend(b"w\n");
        map.read_on(Cursor::new(&text)).unwrap();
        assert_eq!(names(&map), ["-", "JS:*new", "JS:*new", "int A.b(int)"]);

        map.read_on(Cursor::new(b"120 1 anew\n")).unwrap();
        assert_eq!(names(&map), ["-", "-", "anew", "-"]);
    }
}
