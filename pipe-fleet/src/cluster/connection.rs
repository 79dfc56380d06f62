//! kubectl's own flags, and the client that they select.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The namespace to look in
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
}

impl Connection {
    /// A client whose default namespace is that of `-n`, or else of the context.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut config = self
            .config()
            .await
            .context("cannot tell which cluster to use; check --kubeconfig and --context")?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        // A budget refuses an eviction with 429, which the library would retry for minutes.
        config.default_retry = false;
        Client::try_from(config).context("cannot use the kubeconfig's settings")
    }

    /// The flags that would send `kubectl` to the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let file = (self.kubeconfig.iter()).map(|path| format!("--kubeconfig={}", path.display()));
        let context = self.context.iter().map(|name| format!("--context={name}"));
        file.chain(context).collect()
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}
