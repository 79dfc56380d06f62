//! `kubectl pipe top`

use std::time::Duration;

use super::aim::Aim;
use super::connection::Connection;
use crate::command::stop::Stop;
use crate::model::filter::Filter;
use crate::output::tui::Top;
use crate::recording::Entry;
use crate::source::remote::Span;

/// Fills the heatmap from the start.
const LOOK_BACK: Duration = Duration::from_secs(160);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe top deploy/cart -n shop
  kubectl pipe top node/worker-3
  kubectl pipe top -l app=cart")]
pub struct Args {
    #[command(flatten)]
    aim: Aim,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<()> {
    let mut top = Top::new(Filter {
        namespace: connection.namespace.clone(),
        ..Filter::default()
    })?;
    let (focus, mut remote) = args.aim.open(connection, Span::Follow(LOOK_BACK)).await?;
    top.take(Entry::Focus(focus));
    let next = async || Ok(remote.next().await);
    top.show(Stop::listen_to_all()?.requested(), next).await
}
