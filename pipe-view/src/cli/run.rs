//! What both programs do around a command: logging, the runtime and the exit status.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text::printable;

/// Runs a command on one thread, with logs and its error on standard error.
pub fn run(verbose: bool, command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    log_to_stderr(verbose);
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A name look-up that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    for line in format!("error: {error:#}").lines() {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
    ExitCode::FAILURE
}

fn log_to_stderr(verbose: bool) {
    let (ours, libraries) = match verbose {
        true => (Level::DEBUG, Level::INFO),
        false => (Level::INFO, Level::ERROR),
    };
    // The prefix also covers what the kernel programs log.
    let targets = Targets::new()
        .with_target("pipe", ours)
        .with_default(libraries);
    let colored = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(colored)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .init();
}
