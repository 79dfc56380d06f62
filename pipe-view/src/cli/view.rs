//! The flags that say what a report shows and where it goes.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use pipe_core::model::range::{Range, When};
use pipe_core::model::trial::Trial;

use super::budget::BudgetFlag;
use super::filter::FilterFlags;
use super::when;

#[derive(Clone, Debug, clap::Args)]
pub struct View {
    #[command(flatten)]
    pub filter: FilterFlags,

    /// Report only from this time on: 90s after the start, 03:12:30 in UTC, or RFC 3339
    ///
    /// If it is a time that has passed, `profile` reads the look-back from there.
    #[arg(long, value_name = "WHEN", value_parser = when::parse, help_heading = "Time")]
    from: Option<When>,

    /// Report only up to this time
    #[arg(long, value_name = "WHEN", value_parser = when::parse, help_heading = "Time")]
    to: Option<When>,

    /// Say what got better or worse since this recording
    #[arg(long, value_name = "FILE", help_heading = "Time")]
    pub baseline: Option<PathBuf>,

    /// Like --from, for the baseline
    #[arg(long, value_name = "WHEN", value_parser = when::parse, help_heading = "Time")]
    #[arg(requires = "baseline")]
    baseline_from: Option<When>,

    /// Like --to, for the baseline
    #[arg(long, value_name = "WHEN", value_parser = when::parse, help_heading = "Time")]
    #[arg(requires = "baseline")]
    baseline_to: Option<When>,

    /// The format
    #[arg(short, long, default_value = "table", help_heading = "Output")]
    pub output: Format,

    /// Write to this file instead of standard output
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub output_file: Option<PathBuf>,

    /// On a terminal, also show the healthy rows and the lesser incidents
    #[arg(long, help_heading = "Output")]
    pub all: bool,

    /// Predict what other settings would do, e.g. 0.5,1500m,0.4+burst=40ms,request=0.5
    ///
    /// Commas separate trials, and + joins changes into one. A change is a CPU limit in cores, or
    /// one of request=CORES, burst=TIME, period=TIME and threads=COUNT.
    #[arg(long, value_name = "TRIAL,...", value_delimiter = ',', value_parser = super::trial::parse)]
    #[arg(help_heading = "Output")]
    pub what_if: Vec<Trial>,

    #[command(flatten)]
    pub budget: BudgetFlag,

    /// List at most this many culprits for each row of the JSON [default: all]
    #[arg(long, value_name = "COUNT", help_heading = "Output")]
    pub max_culprits: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Html,
    /// Stacks, one to a line, for flame graph tools
    Folded,
    /// Stacks, for `go tool pprof`
    Pprof,
}

impl Format {
    pub fn is_of_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Pprof)
    }
}

impl View {
    pub fn range(&self) -> Range {
        let (from, to) = (self.from, self.to);
        Range { from, to }
    }

    pub fn baseline_range(&self) -> Range {
        let (from, to) = (self.baseline_from, self.baseline_to);
        Range { from, to }
    }

    /// How much of a look-back it takes to hold `--from`, if that has passed.
    pub fn look_back(&self, now: SystemTime) -> Option<Duration> {
        /// For the time that it takes to ask, and for a node whose clock is ahead.
        const MARGIN: Duration = Duration::from_secs(10);
        Some(Duration::from_secs(self.from?.ago(now)?.as_secs()) + MARGIN)
    }

    /// Fails now, rather than after the measuring, if a run that starts `now` would miss the range.
    pub fn check_live_range(&self, now: SystemTime) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.to.and_then(|to| to.ago(now)).is_none(),
            "the time of --to has passed; to read the look-back, give --from or --since"
        );
        Ok(())
    }

    /// Fails now, rather than after the measuring, if the file cannot be written. What it holds is
    /// kept until there is something to replace it with.
    pub fn check_destination(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.output != Format::Pprof
                || self.output_file.is_some()
                || !io::stdout().is_terminal(),
            "-o pprof is binary; give it a file with --output-file"
        );
        if let Some(path) = self.output_file.as_ref().filter(|path| !is_stream(path)) {
            let opened = File::options().append(true).create(true).open(path);
            opened.with_context(|| format!("cannot write to {}", path.display()))?;
        }
        Ok(())
    }

    pub fn write_with(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        match &self.output_file {
            Some(path) => File::create(path)
                .and_then(|file| buffered(file, write))
                .with_context(|| format!("cannot write to {}", path.display())),
            None => to_stdout(write),
        }
    }
}

/// Whether it is a pipe or a device. Opening a pipe waits for a reader, and closing it ends that
/// reader's input, so it cannot be tried beforehand.
pub fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file() && !path.is_dir()
}

/// A reader that has seen enough, like `head`, is no failure.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    match buffered(io::stdout().lock(), write) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.flush()
}
