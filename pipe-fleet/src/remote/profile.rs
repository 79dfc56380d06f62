//! `kubectl pipe profile`

use std::time::{Duration, SystemTime};

use pipe_core::recording::Message;
use pipe_view::cli::digest::Digest;
use pipe_view::cli::progress::{Progress, parse_length};
use pipe_view::cli::record::Record;
use pipe_view::cli::stop::Stop;
use pipe_view::cli::view::View;

use super::flags::TargetArgs;
use super::streams::Span;
use crate::cluster::connection::Connection;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe profile deploy/cart -n shop
  kubectl pipe profile deploy/cart --since 10m --record spike.pipe
  kubectl pipe profile -l app=cart --since 5m -o html --output-file spike.html
  kubectl pipe profile deploy/cart --from 03:12:30 --to 03:13
  kubectl pipe profile deploy/cart --baseline spike.pipe
  kubectl pipe profile deploy/cart --stacks -o html --output-file flames.html
  kubectl pipe profile node/worker-3 --duration 1m")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// How long to measure, in whole seconds; Ctrl-C ends early and still prints [default: 10s]
    #[arg(short, long, value_parser = parse_length)]
    duration: Option<Duration>,

    /// Look back this far instead; agents keep an hour unless told otherwise
    #[arg(long, value_name = "DURATION", value_parser = parse_length)]
    #[arg(conflicts_with = "duration")]
    since: Option<Duration>,

    /// Also sample what runs, for the page's flame graph, -o folded and -o pprof; the chart's
    /// agent.stacks.enabled must allow it
    #[arg(long, conflicts_with = "since")]
    stacks: bool,

    #[command(flatten)]
    record: Record,

    #[command(flatten)]
    view: View,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    args.view.check_destination()?;
    args.record.check(&args.view)?;
    let mut digest = Digest::new(&args.view)?;
    let implied = (args.view.look_back(SystemTime::now()))
        .filter(|_| args.duration.is_none() && !args.stacks);
    let (since, length) = (
        args.since.or(implied),
        args.duration.unwrap_or(DEFAULT_LENGTH),
    );
    if since.is_none() {
        args.view.check_live_range(SystemTime::now())?;
    }
    let span = match (since, args.stacks || args.view.output.is_of_stacks()) {
        (Some(since), _) => Span::Last(since),
        (None, false) => Span::Next(length),
        (None, true) => Span::NextWithStacks(length),
    };
    let (focus, mut remote) = args.target.open(connection, span).await?;

    let mut recorder = args.record.start();
    let progress = since.is_none().then(|| Progress::start(length));
    let mut stop = Stop::listen()?;
    let mut take = |message: Message| {
        recorder.take(&message);
        digest.take(&message);
    };
    take(Message::Focus(focus));
    loop {
        tokio::select! {
            message = remote.next() => match message {
                Some(message) => take(message),
                None => break,
            },
            () = stop.requested() => break remote.interrupt().into_iter().for_each(take),
        }
    }
    drop(progress);

    let recorded = recorder.finish(&mut stop).await;
    stop.end_process_from_now_on()?;
    digest.print("no node answered").and(recorded)
}
