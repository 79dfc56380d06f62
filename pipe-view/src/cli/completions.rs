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
    // clap_complete's bash script never finds the subcommands of a name that has a hyphen.
    let stand_in = name.replace('-', "_");
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, &stand_in, &mut script);
    let script = String::from_utf8(script)?.replace(&stand_in, &name);
    to_stdout(|out| out.write_all(script.as_bytes()))
}
