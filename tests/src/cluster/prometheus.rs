use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Network, PATIENCE, from_xtask, retry, start_server, stdout};
use crate::Background;

/// Only `cargo xtask cluster --full` has the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavor {
    #[default]
    Prometheus2,
    Prometheus3,
    /// It takes only the history.
    VictoriaMetrics,
}

/// What a [`Prometheus`] starts with. It scrapes and evaluates once a second.
#[derive(Default)]
pub struct PrometheusSetup {
    pub flavor: Flavor,
    pub scrape_configs: Vec<Value>,
    /// Evaluated from now on, not over the history.
    pub rule_files: Vec<PathBuf>,
    /// Past samples as OpenMetrics text, with timestamps in seconds and a final `# EOF`.
    pub history: Option<String>,
    /// More arguments, such as `--enable-feature=native-histograms`.
    pub flags: Vec<String>,
}

pub struct Prometheus {
    _server: Background,
    _dir: TempDir,
    network: Network,
    url: String,
}

/// One element of an instant vector.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// Of a native histogram, its count.
    pub value: f64,
}

impl Prometheus {
    pub fn start(network: &Network, setup: PrometheusSetup) -> Result<Self> {
        let program = match setup.flavor {
            Flavor::Prometheus2 => "prometheus".into(),
            Flavor::Prometheus3 => from_xtask("PIPE_TEST_PROMETHEUS_3")?,
            Flavor::VictoriaMetrics => return Self::victoria_metrics(network, setup),
        };
        let dir = TempDir::new()?;
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": setup.scrape_configs,
            "rule_files": setup.rule_files,
        });
        let mut config = config.to_string();
        if setup.flavor == Flavor::Prometheus3 {
            config = config.replace("scrape_classic", "always_scrape_classic");
        }
        std::fs::write(dir.path().join("prometheus.yml"), config)?;
        if let Some(history) = setup.history {
            std::fs::write(dir.path().join("history"), history)?;
            stdout(
                Command::new("promtool")
                    .current_dir(&dir)
                    .args(["tsdb", "create-blocks-from", "--max-block-duration=500h"])
                    .args(["openmetrics", "history", "data"]),
            )?;
        }

        // On every address of the namespace, so that a node's pods reach it too.
        let port = network.free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let server = start_server(
            network
                .command(program)
                .current_dir(&dir)
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg("--storage.tsdb.retention.time=1y")
                .arg(format!("--web.listen-address=0.0.0.0:{port}"))
                .args(setup.flags),
            || network.get(&format!("{url}/-/ready"), &[]),
        )?;
        Ok(Self {
            _server: server,
            _dir: dir,
            network: network.clone(),
            url,
        })
    }

    fn victoria_metrics(network: &Network, setup: PrometheusSetup) -> Result<Self> {
        let (dir, address) = (
            TempDir::new()?,
            format!("127.0.0.1:{}", network.free_port()?),
        );
        let url = format!("http://{address}");
        let server = start_server(
            (network.command(from_xtask("PIPE_TEST_VICTORIA_METRICS")?))
                .arg(format!("-storageDataPath={}", dir.path().display()))
                .arg(format!("-httpListenAddr={address}")),
            || network.get(&format!("{url}/health"), &[]),
        )?;
        let history = setup.history.unwrap_or_default();
        network.enter(|| {
            let import = ureq::post(format!("{url}/api/v1/import/prometheus"));
            Ok(import.config().proxy(None).build().send(&history)?)
        })?;
        let started = Self {
            _server: server,
            _dir: dir,
            network: network.clone(),
            url,
        };
        // It takes samples in the background, and keeps none that is NaN.
        let samples = history
            .lines()
            .filter(|it| !it.starts_with('#') && !it.contains(" NaN "));
        let (samples, count) = (
            samples.count() as f64,
            r#"sum(count_over_time({__name__!=""}[9d] offset -1d) keep_metric_names)"#,
        );
        retry(PATIENCE / 3, || {
            network.get(&format!("{}/internal/force_flush", started.url), &[])?;
            let found = started.value(count)?;
            ensure!(found >= samples, "it has {found} samples of {samples}");
            Ok(())
        })?;
        Ok(started)
    }

    /// Reachable only from inside its [`Network`].
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `data` of an answer from `/api/v1/ROUTE`.
    pub fn api(&self, route: &str, query: &[(&str, &str)]) -> Result<Value> {
        let url = format!("{}/api/v1/{route}", self.url);
        let mut answer: Value = serde_json::from_str(&self.network.get(&url, query)?)?;
        Ok(answer["data"].take())
    }

    pub fn query(&self, promql: &str) -> Result<Vec<Series>> {
        let data = self.api("query", &[("query", promql)])?;
        let vector = data["result"].as_array().context("no result")?;
        vector.iter().map(series).collect()
    }

    /// The value of a query that gives exactly one series.
    pub fn value(&self, promql: &str) -> Result<f64> {
        match &self.query(promql)?[..] {
            [only] => Ok(only.value),
            found => bail!("`{promql}` gave {found:?}, not one series"),
        }
    }

    /// Waits until the query gives anything.
    pub fn wait_for(&self, promql: &str) -> Result<Vec<Series>> {
        retry(PATIENCE, || match self.query(promql)? {
            found if found.is_empty() => bail!("`{promql}` gives nothing"),
            found => Ok(found),
        })
    }
}

fn series(element: &Value) -> Result<Series> {
    let value = element["value"][1]
        .as_str()
        .or(element["histogram"][1]["count"].as_str())
        .with_context(|| format!("{element} is no element of an instant vector"))?;
    Ok(Series {
        labels: serde_json::from_value(element["metric"].clone())?,
        value: value.parse()?,
    })
}
