//! `pipe-agent doctor`

use anyhow::ensure;
use pipe_view::cli::view::to_stdout;

use super::attach::Attach;
use crate::node::doctor::{examine, print};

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

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let checkup = examine::examine(&args.attach.settings()).await;
    to_stdout(|out| match args.output {
        Format::Table => print::write_table(&checkup, out),
        Format::Json => print::write_json(&checkup, out),
    })?;
    ensure!(
        checkup.is_ready(),
        "Pipe cannot run here until what is missing is remedied"
    );
    Ok(())
}
