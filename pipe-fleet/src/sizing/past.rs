//! The flags that say what to size for, and reading the history that they ask for.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::advisor::Inputs;
use super::history::{Histories, Peaks};
use super::peaks;
use super::query::Scope;
use super::survey::Survey;
use crate::flags::{parse_percent, parse_window};
use crate::prometheus::Prometheus;
use crate::width::query::ensure_one_cluster;

const SELECTOR: &str = "$selector";

#[derive(clap::Args)]
#[command(next_help_heading = "Sizing")]
pub struct SizingArgs {
    /// How far back to look
    #[arg(long, default_value = "7d", value_parser = parse_window)]
    pub window: Duration,

    /// What to add to the measured need
    #[arg(long, value_name = "PERCENT", default_value = "15")]
    #[arg(value_parser = |text: &str| parse_percent(text, 0.0, 1000.0))]
    headroom: f64,

    /// Size for these peaks: a CSV with the columns namespace, workload and peak_rps
    #[arg(long, value_name = "FILE")]
    peak_rps_file: Option<PathBuf>,

    /// PromQL for requests per second by namespace and workload; $selector stands for
    /// --prometheus-selector
    #[arg(long, value_name = "PROMQL", requires = "peak_rps_file")]
    #[arg(
        default_value = "sum by (namespace, workload) (rate(http_requests_total{$selector}[5m]))"
    )]
    rps_query: String,

    /// PromQL for one figure of the whole business, such as orders a minute
    #[arg(long, value_name = "QUERY", requires = "business_peak")]
    business_query: Option<String>,

    /// Size the workloads that follow that figure for this value of it
    #[arg(long, value_name = "N", requires = "business_query", value_parser = parse_peak)]
    business_peak: Option<f64>,
}

/// What Prometheus knows of the window, and the peaks that it was read for.
#[derive(Default)]
pub struct Past {
    pub histories: Histories,
    pub peaks: Peaks,
    pub measured_nodes: HashSet<String>,
}

impl SizingArgs {
    pub fn peaks(&self) -> Result<Peaks> {
        (self.peak_rps_file.as_ref()).map_or(Ok(Peaks::new()), |path| {
            peaks::read(path).with_context(|| format!("cannot read {}", path.display()))
        })
    }

    pub async fn read(
        &self,
        prometheus: &Prometheus,
        namespace: Option<&str>,
        peaks: Peaks,
    ) -> Result<Past> {
        let narrowed = |query: &str| query.replace(SELECTOR, prometheus.selector());
        let rps_query = narrowed(&self.rps_query);
        ensure!(
            peaks.is_empty() || rps_query.contains(prometheus.selector()),
            "--rps-query would count other clusters' requests; put {SELECTOR} among its label matchers"
        );
        let scope = Scope {
            prometheus,
            namespace,
            window: self.window,
        };
        let measured_nodes = ensure_one_cluster(prometheus, Duration::from_mins(5)).await?;
        let mut histories = scope.histories().await?;
        let business_query = self.business_query.as_deref().map(narrowed);
        if !peaks.is_empty() || business_query.is_some() {
            let rates = (&*rps_query, &peaks);
            (scope.add_load(&mut histories, rates, business_query.as_deref())).await?;
        }
        Ok(Past {
            histories,
            peaks,
            measured_nodes,
        })
    }

    pub fn inputs<'a>(
        &self,
        (survey, past): (&'a Survey, &'a Past),
        namespace: Option<&'a str>,
        now: SystemTime,
    ) -> Inputs<'a> {
        Inputs {
            cluster: &survey.cluster,
            namespace,
            revisions: &survey.revisions,
            autoscalers: &survey.autoscalers,
            unread: &survey.unread,
            histories: &past.histories,
            peaks: &past.peaks,
            business_peak: self.business_peak,
            window: self.window,
            headroom: self.headroom / 100.0,
            now,
        }
    }
}

fn parse_peak(text: &str) -> Result<f64, &'static str> {
    (text
        .trim()
        .parse()
        .ok()
        .filter(|&peak: &f64| peak > 0.0 && peak.is_finite()))
    .ok_or("give a number over 0, with a decimal point and no thousands separator")
}
