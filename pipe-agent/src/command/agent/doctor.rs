//! `pipe-agent doctor`

use anyhow::ensure;

use super::attach::Attach;
use crate::command::view::to_stdout;
use crate::{output, source};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo pipe-agent doctor
  sudo pipe-agent doctor -o json | jq -r .hooks")]
pub struct Args {
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    attach: Attach,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let checkup = source::checkup::examine(&args.attach.settings());
    to_stdout(|out| match args.output {
        Format::Table => output::checkup::write_table(&checkup, out),
        Format::Json => output::checkup::write_json(&checkup, out),
    })?;
    ensure!(
        checkup.is_ready(),
        "Pipe cannot run here until what is missing is remedied"
    );
    Ok(())
}
