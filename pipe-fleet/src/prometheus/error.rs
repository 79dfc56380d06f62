//! What can go wrong with a query, and what to do about it.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::StatusCode;

use crate::patience::MAX_ANSWER_MIB;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} as {flag}", .path.display())]
    File {
        flag: &'static str,
        path: PathBuf,
        source: Cause,
    },
    #[error("cannot query Prometheus; check --prometheus and, for TLS, --prometheus-ca")]
    Unreachable(#[source] Cause),
    #[error(
        "Prometheus answered {0}; give credentials that it accepts with --prometheus-token-file \
         or --prometheus-header"
    )]
    Denied(String),
    #[error("Prometheus, or a gateway before it, answered {0}")]
    Refused(String),
    #[error("Prometheus's answer was cut short: {0}")]
    Cut(String),
    #[error(
        "Prometheus did not answer within {}; try a shorter --window or a longer --request-timeout",
        humantime::format_duration(*.0)
    )]
    TimedOut(Duration),
    #[error(
        "Prometheus's answer is over {MAX_ANSWER_MIB} MiB; ask for less, with -n or \
         --prometheus-selector"
    )]
    TooLarge,
    #[error(
        "--prometheus answered {0}, but not as Prometheus does; give the URL that /api/v1/query \
         is under, and credentials if it leads to a login page"
    )]
    NotPrometheus(StatusCode),
    #[error("Prometheus could not run `{query}`: {message}")]
    Query { query: String, message: String },
    #[error("Prometheus warned that its answer may be incomplete, so it is not used: {0}")]
    Partial(String),
    #[error("Prometheus has no recent {series}; {remedy}")]
    NoData {
        series: String,
        remedy: &'static str,
    },
    #[error(
        "the data spans several clusters or copies of one: the label {label} has the values \
         {values:?}; choose one with --prometheus-selector '{label}={:?}'", .values[0]
    )]
    SeveralClusters { label: String, values: Vec<String> },
}
