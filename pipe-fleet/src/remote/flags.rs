//! TARGET, and where to look for its nodes' agents.

use pipe_core::model::focus::Focus;

use super::streams::{Remote, Span};
use super::target::Target;
use crate::cluster::connection::Connection;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// POD, pod/NAME, node/NAME, deploy/NAME, sts/NAME or ds/NAME
    #[arg(required_unless_present = "selector", conflicts_with = "selector")]
    target: Option<Target>,

    /// The pods with these labels, e.g. app=cart
    #[arg(short = 'l', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// Look for agents only in this namespace [default: all]
    #[arg(long, env = "PIPE_AGENT_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(help_heading = "Cluster")]
    agent_namespace: Option<String>,
}

impl TargetArgs {
    pub async fn open(
        self,
        connection: &Connection,
        span: Span,
    ) -> anyhow::Result<(Focus, Remote)> {
        let client = connection.client().await?;
        let by_labels = Target::Selector(self.selector.unwrap_or_default());
        let located = self.target.unwrap_or(by_labels).locate(&client).await?;
        let namespace = self.agent_namespace.as_deref();
        let remote = Remote::open(
            &client,
            &connection.flags(),
            namespace,
            &located.nodes,
            span,
        )
        .await?;
        Ok((located.focus, remote))
    }
}
