//! `--record FILE`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use pipe_core::recording::{Message, Writer};

use super::view::View;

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
        // Opening a pipe here would end its reader's input.
        if path.is_file() || path.is_dir() || !path.exists() {
            let opened = File::options().append(true).create(true).open(path);
            opened.with_context(|| format!("cannot record to {}", path.display()))?;
        }
        refuse_to_overwrite(path, view)
    }

    pub fn start(&self) -> Recorder<'_> {
        Recorder {
            path: self.record.as_deref(),
            opening: Vec::new(),
            writer: None,
        }
    }
}

pub fn refuse_to_overwrite(recording: &Path, view: &View) -> anyhow::Result<()> {
    let real = |path: &Path| path.canonicalize().ok().filter(|path| path.is_file());
    let output = view.output_file.as_deref().and_then(real);
    anyhow::ensure!(
        output.is_none() || output != real(recording),
        "--output-file would overwrite the recording {}; name another file",
        recording.display()
    );
    Ok(())
}

/// A failure to write, such as a full disk, ends the recording but not the run.
pub struct Recorder<'a> {
    path: Option<&'a Path>,
    /// What came before the first sample. Until then there is nothing to replace the file with.
    opening: Vec<Message>,
    writer: Option<io::Result<Writer<File>>>,
}

impl Recorder<'_> {
    pub fn take(&mut self, message: &Message) {
        let Some(path) = self.path else { return };
        if self.writer.is_none() && !matches!(message, Message::Sample(..)) {
            return self.opening.push(message.clone());
        }
        let opening = std::mem::take(&mut self.opening);
        let open = || File::create(path).and_then(Writer::new);
        if let Ok(writer) = self.writer.get_or_insert_with(open)
            && let Err(error) =
                (opening.iter().chain([message])).try_for_each(|it| writer.write(it))
        {
            tracing::warn!("the recording ends here, and measuring goes on: {error}");
            self.writer = Some(Err(error));
        }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let (Some(path), Some(writer)) = (self.path, self.writer) else {
            return Ok(());
        };
        let finished = writer.and_then(Writer::finish).map(drop);
        finished.with_context(|| format!("the recording {} was cut short", path.display()))
    }
}
