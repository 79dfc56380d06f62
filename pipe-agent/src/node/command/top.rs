//! `pipe-agent top`

use pipe_core::recording::{Message, NodeIndex};
use pipe_view::cli::budget::BudgetFlag;
use pipe_view::cli::filter::FilterFlags;
use pipe_view::cli::stop::Stop;
use pipe_view::tui::Top;

use super::attach::Attach;
use crate::node::detail::Wanted;
use crate::node::live::Live;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe-agent top
  pipe-agent top -n shop
  pipe-agent top --cgroup /system.slice")]
pub struct Args {
    #[command(flatten)]
    filter: FilterFlags,

    #[command(flatten)]
    budget: BudgetFlag,

    #[command(flatten)]
    attach: Attach,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut top = Top::new(args.filter.into(), args.budget.into())?;
    let mut live = Live::attach(&args.attach.settings_with(Wanted::Threads)).await?;
    live.set_profiling(true);
    top.take(Message::Node(NodeIndex(0), live.node().clone()));
    live.warnings().for_each(|it| top.take(Message::Note(it)));
    let next = async || Ok(Some(Message::Sample(NodeIndex(0), live.next().await?)));
    top.show(Stop::listen_to_all()?.requested(), next).await
}
