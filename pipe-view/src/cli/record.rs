//! `--record FILE`

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use pipe_core::recording::{Message, Writer};

use super::spool::Spool;
use super::stop::Stop;
use super::view::{View, is_stream};

#[derive(clap::Args)]
pub struct Record {
    /// Also write everything measured to this file, as it goes, for `report`
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    record: Option<PathBuf>,
}

impl Record {
    /// Fails now if the file cannot be written, and leaves what it holds.
    pub fn check(&self, view: &View) -> anyhow::Result<()> {
        let Some(path) = &self.record else {
            return Ok(());
        };
        if !is_stream(path) {
            let opened = File::options().append(true).create(true).open(path);
            opened.with_context(|| format!("cannot record to {}", path.display()))?;
        }
        anyhow::ensure!(
            !is_same_file(path, view.baseline.as_deref()),
            "--record would overwrite the baseline {}; name another file",
            path.display()
        );
        refuse_to_overwrite(path, view)
    }

    pub fn start(&self) -> Recorder<'_> {
        Recorder {
            path: self.record.as_deref(),
            opening: Vec::new(),
            writer: None,
            spool: None,
        }
    }
}

pub fn refuse_to_overwrite(recording: &Path, view: &View) -> anyhow::Result<()> {
    anyhow::ensure!(
        !is_same_file(recording, view.output_file.as_deref()),
        "--output-file would overwrite the recording {}; name another file",
        recording.display()
    );
    Ok(())
}

fn is_same_file(path: &Path, other: Option<&Path>) -> bool {
    let real = |path: &Path| path.canonicalize().ok().filter(|path| path.is_file());
    real(path).is_some_and(|path| Some(path) == other.and_then(real))
}

/// A failure to write, such as a full disk, ends the recording but not the run.
pub struct Recorder<'a> {
    path: Option<&'a Path>,
    /// What came before the first sample. Until then there is nothing to replace the file with.
    opening: Vec<Message>,
    writer: Option<io::Result<Writer<Box<dyn Write>>>>,
    /// What the writer writes to, if that is no file. Its reader must not hold up the run.
    spool: Option<Spool>,
}

impl Recorder<'_> {
    pub fn take(&mut self, message: &Message) {
        let Some(path) = self.path else { return };
        if self.writer.is_none() && !matches!(message, Message::Sample(..)) {
            return self.opening.push(message.clone());
        }
        let opening = std::mem::take(&mut self.opening);
        let open = || {
            Writer::new(match is_stream(path) {
                true => Box::new(self.spool.insert(Spool::open(path)?).clone()),
                false => Box::new(File::create(path)?) as Box<dyn Write>,
            })
        };
        if let Ok(writer) = self.writer.get_or_insert_with(open)
            && let Err(error) =
                (opening.iter().chain([message])).try_for_each(|it| writer.write(it))
        {
            tracing::warn!("the recording ends here, and measuring goes on: {error}");
            self.writer = Some(Err(error));
        }
    }

    /// Waits for a pipe's reader as long as it keeps reading, or until `stop`.
    pub async fn finish(self, stop: &mut Stop) -> anyhow::Result<()> {
        let (Some(path), Some(writer)) = (self.path, self.writer) else {
            return Ok(());
        };
        let mut finished = writer.and_then(Writer::finish).map(drop);
        if let Some(spool) = self.spool {
            finished = finished.and(spool.finish(stop.requested()).await);
        }
        finished.with_context(|| format!("the recording {} was cut short", path.display()))
    }
}
