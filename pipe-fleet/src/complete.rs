//! Completion of `kubectl pipe`. For that, kubectl runs a program named `kubectl_complete-pipe`,
//! which is a link to the plugin.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use pipe_view::cli::view::to_stdout;

/// The last line tells the shell not to offer files, and perhaps not to add a space either.
const NO_FILES: u8 = 4;
const NO_SPACE: u8 = 2;

pub fn is_asked_for() -> bool {
    let program = env::args_os().next().unwrap_or_default();
    Path::new(&program).ends_with("kubectl_complete-pipe")
}

/// Prints what the last argument may become.
pub fn run(mut command: clap::Command) -> anyhow::Result<()> {
    let mut words = Vec::from_iter(env::args_os());
    if words.len() == 1 {
        words.push(OsString::new());
    }
    let (last, here) = (words.len() - 1, env::current_dir().ok());
    let candidates = clap_complete::engine::complete(&mut command, words, last, here.as_deref());
    to_stdout(|out| {
        let mut directive = NO_FILES;
        for candidate in candidates.iter().flatten() {
            let word = candidate.get_value().to_string_lossy();
            if word.ends_with('/') {
                directive |= NO_SPACE;
            }
            match candidate.get_help() {
                Some(help) => writeln!(out, "{word}\t{help}")?,
                None => writeln!(out, "{word}")?,
            }
        }
        writeln!(out, ":{directive}")
    })
}
