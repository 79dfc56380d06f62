//! `report`, in both programs.

use std::path::PathBuf;

use anyhow::Context;

use super::digest::Digest;
use super::record::refuse_to_overwrite;
use super::replay::replay;
use super::view::View;

pub fn examples(program: &str) -> String {
    format!(
        "Examples:
  {program} report spike.pipe
  {program} report spike.pipe -o html --output-file spike.html
  {program} report spike.pipe --from 03:12:30 --to 03:13
  {program} report after.pipe --baseline spike.pipe
  {program} report spike.pipe --pod cart-0 --what-if 0.5,1,2
  {program} report spike.pipe --cgroup /     # every row, not only the target's"
    )
}

#[derive(clap::Args)]
pub struct Args {
    /// A recording from `profile --record`, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    #[command(flatten)]
    view: View,
}

pub fn run(Args { file, view }: Args) -> anyhow::Result<()> {
    refuse_to_overwrite(&file, &view)?;
    let failure = format!("cannot report on {}", file.display());
    let is_stdin = |path: &PathBuf| path.as_os_str() == "-";
    anyhow::ensure!(
        !(is_stdin(&file) && view.baseline.as_ref().is_some_and(is_stdin)),
        "standard input can be the recording or the baseline, but not both"
    );
    let mut digest = Digest::new(&view)?;
    replay(&file, |entry| digest.take(&entry)).context(failure.clone())?;
    digest.print(&format!("{failure}: it holds no intact second"))
}
