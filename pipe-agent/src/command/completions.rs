//! `completions`, in both programs.

use clap::CommandFactory;
use clap_complete::Shell;

use super::view::to_stdout;

pub fn examples(program: &str) -> String {
    format!(
        "Examples:
  source <({program} completions bash)
  {program} completions zsh > ~/.zfunc/_{program}
  {program} completions fish > ~/.config/fish/completions/{program}.fish"
    )
}

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run<Cli: CommandFactory>(args: Args) -> anyhow::Result<()> {
    let mut command = Cli::command();
    let name = command.get_name().to_owned();
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    to_stdout(|out| out.write_all(&script))
}
