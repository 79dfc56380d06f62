//! `kubectl pipe top`

use std::time::Duration;

use pipe_core::model::filter::Filter;
use pipe_core::recording::Message;
use pipe_view::cli::budget::BudgetFlag;
use pipe_view::cli::stop::Stop;
use pipe_view::tui::Top;

use super::flags::TargetArgs;
use super::streams::Span;
use crate::cluster::connection::Connection;

/// Fills the heatmap from the start.
const LOOK_BACK: Duration = Duration::from_secs(160);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe top deploy/cart -n shop
  kubectl pipe top node/worker-3
  kubectl pipe top -l app=cart")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    budget: BudgetFlag,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    let filter = Filter {
        namespace: connection.namespace().map(str::to_owned),
        ..Filter::default()
    };
    let mut top = Top::new(filter, args.budget.into())?;
    let (focus, mut remote) = args
        .target
        .open(connection, Span::Follow(LOOK_BACK))
        .await?;
    top.take(Message::Focus(focus));
    let next = async || Ok(remote.next().await);
    top.show(Stop::listen_to_all()?.requested(), next).await
}
