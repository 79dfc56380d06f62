//! Programs that are not ours in a cgroup, and the stacks of a recording.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Background, Cgroup, Profile, Report, agent};

/// `profile --stacks`, with a recording to read the stacks from.
pub struct StackProfile {
    pub profile: Profile,
    dir: TempDir,
}

pub struct Stacks {
    pub report: Report,
    pub lines: Vec<FoldedLine>,
    /// What `report -o folded` said beside them.
    pub warnings: String,
    dir: TempDir,
}

#[derive(Debug)]
pub struct FoldedLine {
    pub row: String,
    pub is_throttled: bool,
    pub process: String,
    /// Outermost first.
    pub frames: Vec<String>,
    pub samples: u64,
}

impl StackProfile {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().expect("cannot create a temporary directory");
        let record = format!("--record={}", dir.path().join("run.pipe").display());
        let profile = Profile::start(&["--stacks", &record]);
        Self { profile, dir }
    }

    pub fn finish(self) -> Stacks {
        let report = self.profile.finish();
        let mut command = agent(&["report", "-o=folded"]);
        let run = Background::spawn(command.arg(self.dir.path().join("run.pipe"))).wait();
        assert!(run.status.success(), "{}", run.stderr);
        Stacks {
            report,
            lines: run.stdout.lines().map(FoldedLine::parse).collect(),
            warnings: run.stderr,
            dir: self.dir,
        }
    }
}

impl Stacks {
    pub fn recording(&self) -> PathBuf {
        self.dir.path().join("run.pipe")
    }

    /// How many of a cgroup's samples `holds` is true of.
    pub fn count(&self, cgroup: &Cgroup, holds: impl Fn(&FoldedLine) -> bool) -> f64 {
        let own = self.lines.iter().filter(|it| it.row == cgroup.path());
        own.filter(|it| holds(it)).map(|it| it.samples as f64).sum()
    }

    /// At least `share` of a cgroup's samples have frames that contain `calls`, next to one another.
    #[track_caller]
    pub fn assert_mostly(&self, cgroup: &Cgroup, share: f64, calls: &[&str]) {
        let (found, all) = (
            self.count(cgroup, |it| it.has(calls)),
            self.count(cgroup, |_| true),
        );
        println!("measured: {calls:?} in {found} of {all} samples");
        let own = self.lines.iter().filter(|it| it.row == cgroup.path());
        let some = Vec::from_iter(own.take(12).map(|it| (it.frames.join(";"), it.samples)));
        assert!(
            all >= 10.0 && found >= share * all,
            "{some:#?}\n{}",
            self.warnings
        );
    }
}

impl FoldedLine {
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        let (stack, samples) = line.rsplit_once(' ').expect(line);
        let names: Vec<_> = stack.split(';').map(str::to_owned).collect();
        assert!(["throttled", "unthrottled"].contains(&&*names[1]), "{line}");
        Self {
            row: names[0].clone(),
            is_throttled: names[1] == "throttled",
            process: names[2].clone(),
            frames: names[4..].to_vec(),
            samples: samples.parse().expect(line),
        }
    }

    pub fn has(&self, calls: &[&str]) -> bool {
        let mut windows = self.frames.windows(calls.len());
        windows.any(|it| {
            it.iter()
                .zip(calls)
                .all(|(frame, name)| frame.contains(name))
        })
    }
}

/// The source of one of the programs in `tests/programs`.
pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("programs")
        .join(name)
}

/// Starts a shell line as a process of this cgroup.
pub fn started_in(cgroup: &Cgroup, line: &str) -> Background {
    let script = format!("echo $$ > \"$0/cgroup.procs\" && exec {line}");
    Background::spawn(Command::new("sh").args(["-c", &script]).arg(cgroup.dir()))
}
