//! Queries to a Prometheus that may ask for credentials and may hold other clusters' data.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use prometheus_http_query::response::{InstantVector, RangeVector};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Just over Prometheus's own default, so that its message is the one shown.
const QUERY_TIMEOUT: Duration = Duration::from_secs(130);

type Cause = Box<dyn std::error::Error + Send + Sync>;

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
    Denied(StatusCode),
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

pub struct Settings<'a> {
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub token_file: Option<&'a Path>,
    pub ca_file: Option<&'a Path>,
    /// Label matchers, without braces.
    pub selector: &'a str,
}

pub struct Prometheus {
    client: prometheus_http_query::Client,
    selector: String,
}

/// The library's own envelope drops `warnings`, which is how Thanos reports a partial answer.
#[derive(Deserialize)]
struct Answer<T> {
    data: Option<Data<T>>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data<T> {
    result: Vec<T>,
}

impl Prometheus {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        // It fails only if a provider is installed already.
        #[expect(
            deprecated,
            reason = "kube uses ring too, and it needs no CMake to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut headers = settings.headers;
        if let Some(path) = settings.token_file {
            let token = load("--prometheus-token-file", path, bearer)?;
            headers.insert(AUTHORIZATION, token);
        }
        let mut http = reqwest::Client::builder()
            .default_headers(headers)
            // A redirect would carry the headers, and the secrets in them, to another host.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(QUERY_TIMEOUT);
        if let Some(path) = settings.ca_file {
            http = http.tls_certs_only(load("--prometheus-ca", path, certificates)?);
        } else if settings.url.scheme() == "http" {
            // Looking for the system's authorities fails on a machine that has none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(unreachable)?;
        let url = settings.url.as_str().trim_end_matches('/');
        Ok(Self {
            client: prometheus_http_query::Client::from(http, url).map_err(unreachable)?,
            selector: settings.selector.to_owned(),
        })
    }

    pub fn selector(&self) -> &str {
        &self.selector
    }

    /// `name{matchers}`, narrowed by the user's selector.
    pub fn series(&self, name: &str, matchers: &str) -> String {
        let parts = [matchers, &self.selector];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        format!("{name}{{{}}}", parts.join(","))
    }

    /// The present value of each series, without those that are not a finite number.
    pub async fn instant(&self, query: &str) -> Result<Vec<(SeriesLabels, f64)>, Error> {
        let response = self.client.query(query).get_raw().await;
        let series: Vec<InstantVector> = read(query, response).await?;
        let series = series.into_iter().map(InstantVector::into_inner);
        Ok(series
            .map(|(labels, sample)| (SeriesLabels(labels), sample.value()))
            .filter(|(_, value)| value.is_finite())
            .collect())
    }

    /// Each series' finite values, by Unix time in seconds.
    pub async fn range(
        &self,
        query: &str,
        (start, end): (i64, i64),
        step: Duration,
    ) -> Result<Vec<(SeriesLabels, Vec<(i64, f64)>)>, Error> {
        let request = self
            .client
            .query_range(query, start, end, step.as_secs_f64());
        let series: Vec<RangeVector> = read(query, request.get_raw().await).await?;
        let series = series.into_iter().map(RangeVector::into_inner);
        Ok(series
            .map(|(labels, samples)| {
                let points = samples.iter().map(|at| (at.timestamp() as i64, at.value()));
                let points = points.filter(|(_, value)| value.is_finite());
                (SeriesLabels(labels), points.collect())
            })
            .collect())
    }
}

#[derive(Debug)]
pub struct SeriesLabels(pub HashMap<String, String>);

impl SeriesLabels {
    /// As in PromQL, a label that is absent is empty.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn take(&mut self, name: &str) -> String {
        self.0.remove(name).unwrap_or_default()
    }
}

/// Refuses series that differ in any of the labels that `matters` picks.
pub fn ensure_alike<'a>(
    series: impl Iterator<Item = &'a SeriesLabels> + Clone,
    matters: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    let names = series.clone().flat_map(|labels| labels.0.keys());
    let mut names: Vec<_> = BTreeSet::from_iter(names.filter(|name| matters(name)))
        .into_iter()
        .collect();
    // An address tells two series apart, but makes a poor selector.
    names.sort_by_key(|name| *name == "instance");
    for name in names {
        let values: BTreeSet<_> = series.clone().map(|labels| labels.get(name)).collect();
        if values.len() > 1 {
            return Err(Error::SeveralClusters {
                label: name.clone(),
                values: values.into_iter().take(5).map(str::to_owned).collect(),
            });
        }
    }
    Ok(())
}

/// Whether a label tells clusters apart. There is no standard name for one:
/// `cluster`, `k8s_cluster_name` and `__tenant_id__` are all in use.
pub fn names_a_cluster(label: &str) -> bool {
    let label = label.to_lowercase();
    label.contains("cluster") || label.contains("tenant_id")
}

/// A duration as PromQL spells it.
pub fn span(duration: Duration) -> String {
    format!("{}s", duration.as_secs())
}

async fn read<T: DeserializeOwned>(
    query: &str,
    response: Result<Response, prometheus_http_query::Error>,
) -> Result<Vec<T>, Error> {
    let response = response.map_err(unreachable)?;
    let status = response.status();
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return Err(Error::Denied(status));
    }
    let body = response.bytes().await.map_err(unreachable)?;
    let answer: Answer<T> =
        serde_json::from_slice(&body).map_err(|_| Error::NotPrometheus(status))?;
    if let Some(message) = answer.error {
        let query = query.to_owned();
        return Err(Error::Query { query, message });
    }
    // The engine's remarks on a query's style come this way too, and lose no data.
    let mut warnings = answer.warnings.into_iter();
    if let Some(warning) = warnings.find(|text| !text.starts_with("PromQL ")) {
        return Err(Error::Partial(warning));
    }
    let data = answer.data.ok_or(Error::NotPrometheus(status))?;
    Ok(data.result)
}

/// Keeps the innermost cause: the outer ones repeat the URL, with the whole query in it.
fn unreachable(error: impl std::error::Error + 'static) -> Error {
    let error: &dyn std::error::Error = &error;
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    Error::Unreachable(innermost.unwrap_or(error).to_string().into())
}

fn load<T>(
    flag: &'static str,
    path: &Path,
    parse: fn(&str) -> Result<T, Cause>,
) -> Result<T, Error> {
    let bytes = std::fs::read(path).map_err(Cause::from);
    let parsed = bytes.and_then(|bytes| parse(&encoding_rs::UTF_8.decode(&bytes).0));
    parsed.map_err(|source| Error::File {
        flag,
        path: path.to_owned(),
        source,
    })
}

fn bearer(text: &str) -> Result<HeaderValue, Cause> {
    let [token] = text.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("it must hold one token and nothing else".into());
    };
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn certificates(text: &str) -> Result<Vec<Certificate>, Cause> {
    let certificates = Certificate::from_pem_bundle(text.as_bytes())?;
    if certificates.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    Ok(certificates)
}
