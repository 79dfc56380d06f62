//! kubectl's own flags, and the client that they select.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use kube::Client;

use super::{kubeconfig, transport};

/// Just over the API server's own limit, so that its message is the one shown.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: those in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The namespace to look in
    #[arg(short, long, global = true)]
    namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,

    /// Act as this user or service account
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,

    /// With --as, act as a member of this group; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,

    /// With --as, act with this UID
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,

    /// How long one request to a server may take, or 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_timeout)]
    pub request_timeout: Option<Duration>,
}

impl Connection {
    /// That of `-n`, unless `-A` overrules it.
    pub fn namespace(&self) -> Option<&str> {
        (self.namespace.as_deref()).filter(|name| !self.all_namespaces && !name.is_empty())
    }

    /// A client whose default namespace is that of `-n`, or else of the context. With `-A` it is
    /// empty, which is Kubernetes's own name for all.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let timeout = self.request_timeout.unwrap_or(DEFAULT_TIMEOUT);
        Ok(transport::patient(self.watching_client()?, timeout))
    }

    /// One that hands answers on as they come, with no limit of time and no retries.
    pub fn watching_client(&self) -> anyhow::Result<Client> {
        let mut config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref())
            .context("cannot tell which cluster to use; check --kubeconfig and --context")?;
        if self.all_namespaces || self.namespace().is_some() {
            config.default_namespace = self.namespace().unwrap_or_default().to_owned();
        }
        let user = &mut config.auth_info;
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        // The library would retry for minutes, and also when a budget refuses an eviction.
        config.default_retry = false;
        Client::try_from(config).context("cannot use the kubeconfig's settings")
    }

    /// The flags that would send `kubectl` to the same cluster, as the same user.
    pub fn flags(&self) -> Vec<String> {
        let file = (self.kubeconfig.iter()).map(|path| format!("--kubeconfig={}", path.display()));
        file.chain(self.context.iter().map(|name| format!("--context={name}")))
            .chain(self.as_user.iter().map(|name| format!("--as={name}")))
            .chain(self.as_group.iter().map(|it| format!("--as-group={it}")))
            .chain(self.as_uid.iter().map(|uid| format!("--as-uid={uid}")))
            .collect()
    }
}

/// As in kubectl, a bare number is of seconds.
fn parse_timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    const NO_LIMIT: Duration = Duration::from_hours(365 * 24);
    let seconds = text.parse().map(Duration::from_secs);
    Ok(
        match seconds.or_else(|_| humantime::parse_duration(text))? {
            Duration::ZERO => NO_LIMIT,
            timeout => timeout.min(NO_LIMIT),
        },
    )
}
