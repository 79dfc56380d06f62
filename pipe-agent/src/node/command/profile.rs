//! `pipe-agent profile`

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use pipe_core::model::sample::Sample;
use pipe_core::recording::{Message, NodeIndex};
use pipe_view::cli::digest::Digest;
use pipe_view::cli::progress::{Progress, parse_length};
use pipe_view::cli::record::Record;
use pipe_view::cli::stop::Stop;
use pipe_view::cli::view::{Format, View};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::attach::Attach;
use super::look_back::Serving;
use crate::node::detail::Wanted;
use crate::node::live::Live;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);

/// How long a command gets to end by itself once it is asked to.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe-agent profile
  pipe-agent profile --duration 1m -n shop -o json
  pipe-agent profile --since 30m --record spike.pipe
  pipe-agent profile --from 03:12:30 --to 03:13
  pipe-agent profile --baseline spike.pipe
  pipe-agent profile --cgroup /system.slice/api.service --what-if 0.5,1,2
  pipe-agent profile --record spike.pipe -o html --output-file spike.html
  pipe-agent profile --stacks -o html --output-file flames.html
  pipe-agent profile -- make -j8")]
pub struct Args {
    /// How long to measure; Ctrl-C ends early and still prints [default: 10s, or as long as COMMAND runs]
    #[arg(short, long, value_parser = parse_length)]
    duration: Option<Duration>,

    /// Instead, read this much of the look-back of a `serve` on this host
    #[arg(long, value_name = "DURATION", value_parser = parse_length)]
    #[arg(conflicts_with_all = ["duration", "command"])]
    since: Option<Duration>,

    /// Also sample what runs, for the page's flame graph, -o folded and -o pprof
    #[arg(long, conflicts_with = "since")]
    stacks: bool,

    /// Run this, and measure the node until it ends
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    record: Record,

    #[command(flatten)]
    view: View,

    #[command(flatten)]
    serving: Serving,

    #[command(flatten)]
    attach: Attach,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.view.check_destination()?;
    args.record.check(&args.view)?;
    let digest = Digest::new(&args.view)?;
    let is_live = args.duration.is_some() || args.stacks || !args.command.is_empty();
    let implied = || args.view.look_back(SystemTime::now()).filter(|_| !is_live);
    match args.since.or_else(implied) {
        Some(since) => look_back(&args, since, digest).await,
        None => {
            args.view.check_live_range(SystemTime::now())?;
            watch(&args, digest).await
        }
    }
}

async fn look_back(args: &Args, since: Duration, mut digest: Digest<'_>) -> anyhow::Result<()> {
    let (mut stop, mut recorder) = (Stop::listen()?, args.record.start());
    let take = |message| {
        recorder.take(&message);
        digest.take(&message);
    };
    tokio::select! {
        read = args.serving.read(since, take) => read.context("cannot read the look-back")?,
        () = stop.requested() => anyhow::bail!("reading the look-back was interrupted"),
    }
    let recorded = recorder.finish(&mut stop).await;
    stop.end_process_from_now_on()?;
    digest.print("the look-back is empty").and(recorded)
}

async fn watch(args: &Args, mut digest: Digest<'_>) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    let detail = match args.stacks || args.view.output.is_of_stacks() {
        true => Wanted::Stacks,
        false => Wanted::Threads,
    };
    let mut live = Live::attach(&args.attach.settings_with(detail)).await?;
    live.set_profiling(true);

    let mut child = spawn(args)?;
    let length = args.duration.or(child.is_none().then_some(DEFAULT_LENGTH));
    // A bar would be drawn over the command's output.
    let progress = length.filter(|_| child.is_none()).map(Progress::start);
    let end = async {
        tokio::select! {
            () = stop.requested() => {}
            () = elapsed(length) => {}
            () = exited(child.as_mut()) => {}
        }
    };
    let mut recorder = args.record.start();
    let mut take = |message| {
        recorder.take(&message);
        digest.take(&message);
    };
    take(Message::Node(NodeIndex(0), live.node().clone()));
    live.warnings().map(Message::Note).for_each(&mut take);
    let measured = measure(live, end, |sample| {
        take(Message::Sample(NodeIndex(0), sample.clone()));
        Ok(())
    });
    let measured = measured.await;
    drop(progress);

    let ended = match child {
        Some(child) => end_command(child).await,
        None => Ok(()),
    };
    measured?;
    let recorded = recorder.finish(&mut stop).await;
    stop.end_process_from_now_on()?;
    digest
        .print("nothing was measured")
        .and(recorded)
        .and(ended)
}

/// Hands over every sample until `end`, and then the rest.
pub async fn measure(
    mut live: Live,
    end: impl Future<Output = ()>,
    mut take: impl FnMut(&Sample) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    tokio::pin!(end);
    loop {
        tokio::select! {
            biased;
            () = &mut end => return take(&live.finish()?),
            sample = live.next() => take(&sample?)?,
        }
    }
}

fn spawn(args: &Args) -> anyhow::Result<Option<Child>> {
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(None);
    };
    let stdout_is_parsed = args.view.output != Format::Table && args.view.output_file.is_none();
    let stdout = match stdout_is_parsed {
        true => Stdio::from(io::stderr()),
        false => Stdio::inherit(),
    };
    let child = Command::new(program).args(arguments).stdout(stdout).spawn();
    let child = child.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(Some(child))
}

async fn elapsed(length: Option<Duration>) {
    match length {
        Some(length) => tokio::time::sleep(length).await,
        None => std::future::pending().await,
    }
}

async fn exited(child: Option<&mut Child>) {
    match child {
        // `end_command` reads the outcome.
        Some(child) => drop(child.wait().await),
        None => std::future::pending().await,
    }
}

/// Leaves no command running. Its failure is worth a warning, but the profile of it is still good.
async fn end_command(mut child: Child) -> anyhow::Result<()> {
    if let Some(status) = child.try_wait()? {
        if !status.success() {
            tracing::warn!("the command ended with {status}");
        }
        return Ok(());
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        kill_process(pid, Signal::TERM).context("cannot end the command")?;
    }
    if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await.context("cannot end the command")?;
    }
    Ok(())
}
