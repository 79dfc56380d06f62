//! `pipe-agent top`

use super::attach::Attach;
use crate::command::stop::Stop;
use crate::model::filter::Filter;
use crate::output::tui::Top;
use crate::recording::{Entry, NodeIndex};
use crate::source::live::Live;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe-agent top
  pipe-agent top -n shop
  pipe-agent top --cgroup /system.slice")]
pub struct Args {
    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    attach: Attach,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut top = Top::new(args.filter)?;
    let mut live = Live::attach(&args.attach.settings()).await?;
    live.list_unfinished_waits(true);
    top.take(Entry::Node(NodeIndex(0), live.node().clone()));
    let next = async || Ok(Some(Entry::Sample(NodeIndex(0), live.next().await?)));
    top.show(Stop::listen_to_all()?.requested(), next).await
}
