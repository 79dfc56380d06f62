//! `pipe-agent hold-hooks`: the child process that attaches the function hooks to the agent's maps.
//! It ends with its standard input, which closes when the agent ends in any way.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use anyhow::Context;
use pipe_core::model::node::HookMode;

use super::answer::{Answer, mode_named};
use crate::node::kernel::error::root_cause;
use crate::node::kernel::programs::Programs;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    btf: PathBuf,

    /// Hook the start of an episode as well as its end
    #[arg(long)]
    with_start: bool,

    /// The modes to try, in this order
    #[arg(long = "try", value_parser = |name: &str| mode_named(name).ok_or("no such mode"))]
    modes: Vec<HookMode>,

    /// Each of the agent's maps, and the inherited descriptor that it is open as
    #[arg(long = "map", value_name = "NAME=FD", value_parser = parse_map)]
    maps: Vec<(String, RawFd)>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    rustix::thread::set_name(c"pipe-hooks")?;
    // The agent says when it has freed its copy of the kernel's types, so that the peaks do not add up.
    if io::stdin().read_line(&mut String::new())? == 0 {
        return Ok(());
    }
    let mut programs = Programs::load_with_placeholders()?;
    adopt_maps(&programs, &args.maps)?;

    for &mode in &args.modes {
        match programs.attach_throttle_points(mode, args.with_start, &args.btf) {
            Err(error) => say(&Answer::Refused(mode, root_cause(&*error)))?,
            Ok(()) => {
                mimalloc::collect(true);
                say(&Answer::Granted(mode))?;
                io::copy(&mut io::stdin(), &mut io::sink())?;
                return Ok(());
            }
        }
    }
    Ok(say(&Answer::NoneLeft)?)
}

/// aya can share a map only by pinning it, and Pipe pins nothing. But until a program is loaded, it
/// refers to its maps by descriptor, so this puts the agent's maps behind those descriptors.
fn adopt_maps(programs: &Programs, inherited: &[(String, RawFd)]) -> anyhow::Result<()> {
    for (name, placeholder) in programs.map_descriptors() {
        let found = inherited.iter().find(|(inherited, _)| inherited == name);
        let &(_, map) = found.with_context(|| format!("the agent passed no map {name}"))?;
        // SAFETY: `programs` keeps the placeholder open, and the agent left the other open for this
        // process alone. Neither is closed here, and no other thread uses them.
        let [map, mut placeholder] = [map, placeholder.as_raw_fd()]
            .map(|descriptor| ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(descriptor) }));
        rustix::io::dup2(&*map, &mut placeholder)?;
    }
    Ok(())
}

fn say(answer: &Answer) -> io::Result<()> {
    writeln!(io::stdout(), "{answer}")
}

fn parse_map(text: &str) -> Result<(String, RawFd), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, descriptor)| {
        Some((
            name.to_owned(),
            descriptor.parse().ok().filter(|&it| it > 2)?,
        ))
    });
    parsed.ok_or("expected NAME=FD")
}
