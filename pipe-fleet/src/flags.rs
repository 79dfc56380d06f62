//! The flags that the commands which read Prometheus share.

use std::path::PathBuf;
use std::time::Duration;

use pipe_view::cli::view::to_stdout;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Serialize;

use crate::prometheus::{Prometheus, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub struct PrometheusArgs {
    /// The Prometheus that scrapes Pipe's agents, or anything with its query API
    #[arg(long, value_name = "URL", value_parser = parse_url, required = true)]
    prometheus: Option<Url>,

    /// A header to send, such as 'X-Scope-OrgID: shop'; may be repeated
    #[arg(long, value_name = "NAME: VALUE", value_parser = parse_header)]
    prometheus_header: Vec<(HeaderName, HeaderValue)>,

    /// A file that holds a bearer token
    #[arg(long, value_name = "FILE")]
    prometheus_token_file: Option<PathBuf>,

    /// Trust these PEM certificates instead of the system's
    #[arg(long, value_name = "FILE")]
    prometheus_ca: Option<PathBuf>,

    /// Label matchers that pick one cluster's series, such as 'cluster="prod"'
    #[arg(long, value_name = "MATCHERS", value_parser = parse_selector)]
    prometheus_selector: Option<String>,
}

impl PrometheusArgs {
    pub fn connect(&self, timeout: Option<Duration>) -> anyhow::Result<Prometheus> {
        Ok(Prometheus::new(Settings {
            url: self.prometheus.as_ref().expect("the flag is required"),
            headers: self.prometheus_header.iter().cloned().collect(),
            token_file: self.prometheus_token_file.as_deref(),
            ca_file: self.prometheus_ca.as_deref(),
            selector: self.prometheus_selector.as_deref().unwrap_or_default(),
            timeout,
        })?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pool")]
pub struct PoolArgs {
    /// Only the nodes with these labels, such as pool=web
    #[arg(long, value_name = "SELECTOR")]
    pub node_selector: Option<String>,

    /// The time over which use is averaged
    #[arg(id = "pool_window", long = "window", value_name = "WINDOW")]
    #[arg(default_value = "30m", value_parser = parse_window)]
    pub window: Duration,

    /// The CPU utilization that nodes should run at
    #[arg(long, value_name = "PERCENT", default_value = "70")]
    #[arg(value_parser = |text: &str| parse_percent(text, 1.0, 100.0))]
    pub target_utilization: f64,

    /// The pool's kubelets give whole CPUs to Guaranteed pods [default: where their metrics say so]
    #[arg(long)]
    pub exclusive_cpus: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Prints `fields` with the schema's version and the window.
pub fn print_json(window: Duration, fields: impl Serialize) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Document<T> {
        schema: u32,
        window_seconds: u64,
        #[serde(flatten)]
        fields: T,
    }
    let document = Document {
        schema: 1,
        window_seconds: window.as_secs(),
        fields,
    };
    to_stdout(|out| writeln!(out, "{}", serde_json::to_string_pretty(&document)?))
}

pub fn parse_window(text: &str) -> Result<Duration, String> {
    let window = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_hours(366 * 24);
    (allowed.contains(&window).then_some(window)).ok_or("give between a second and a year".into())
}

pub fn parse_percent(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok();
    (percent.filter(|percent| (least..=most).contains(percent)))
        .ok_or(format!("give a number from {least} to {most}"))
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("give a URL that starts with http:// or https://")
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let header = text.split_once([':', '=']).and_then(|(name, value)| {
        let mut value: HeaderValue = value.trim().parse().ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse().ok()?, value))
    });
    header.ok_or("write it as 'Name: value'")
}

/// Braces are optional, and so are the quotes around a plain value, which a shell tends to eat.
fn parse_selector(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let inner = text.strip_prefix('{').and_then(|t| t.strip_suffix('}'));
    let text = inner.unwrap_or(text).trim();
    if text.contains(['"', '\'', '`']) {
        return Ok(text.to_owned());
    }
    let quoted = text.split(',').map(|matcher| {
        let at = matcher.rfind(['=', '~'])?;
        let (label, value) = matcher.split_at(at + 1);
        Some(format!("{}{:?}", label.trim(), value.trim()))
    });
    let quoted: Option<Vec<_>> = quoted.collect();
    (quoted.map(|matchers| matchers.join(","))).ok_or(r#"write it as 'label="value"'"#)
}
