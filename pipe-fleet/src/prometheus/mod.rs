//! Queries to a Prometheus that may ask for credentials and may hold other clusters' data.

mod answer;
mod error;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_http_query::response::{InstantVector, RangeVector};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Proxy, Response, Url, redirect};
use serde::de::DeserializeOwned;

use self::error::Cause;
pub use self::error::Error;
use crate::cluster::kubeconfig::proxy_for;
use crate::patience::{Failure, retried, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Just over Prometheus's own default, so that its message is the one shown.
const QUERY_TIMEOUT: Duration = Duration::from_secs(130);

pub struct Settings<'a> {
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub token_file: Option<&'a Path>,
    pub ca_file: Option<&'a Path>,
    /// Label matchers, without braces.
    pub selector: &'a str,
    pub timeout: Option<Duration>,
}

pub struct Prometheus {
    client: prometheus_http_query::Client,
    selector: String,
    timeout: Duration,
    /// The time that queries are about. Without one, it is the server's present.
    pub time: Option<Timestamp>,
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
            .no_proxy();
        let server: hyper::Uri = settings.url.as_str().parse().map_err(unreachable)?;
        if let Some(proxy) = proxy_for(&server, |name| std::env::var(name).ok()) {
            http = http.proxy(Proxy::all(proxy).map_err(unreachable)?);
        }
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
            timeout: settings.timeout.unwrap_or(QUERY_TIMEOUT),
            time: None,
        })
    }

    pub fn now(&self) -> Timestamp {
        self.time.unwrap_or_else(Timestamp::now)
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

    /// The present value of each series. Nothing that Pipe asks for can be negative, so such a
    /// value is left out as unknown, like one that is not a finite number.
    pub async fn instant(&self, query: &str) -> Result<Vec<(SeriesLabels, f64)>, Error> {
        let request = || match self.time {
            Some(time) => self.client.query(query).at(time.as_second()).get_raw(),
            None => self.client.query(query).get_raw(),
        };
        let series: Vec<InstantVector> = self.ask(query, request).await?;
        let series = series.into_iter().map(InstantVector::into_inner);
        Ok(series
            .map(|(labels, sample)| (SeriesLabels(labels), sample.value()))
            .filter(|&(_, value)| is_amount(value))
            .collect())
    }

    /// Each series' known values, by Unix time in seconds.
    pub async fn range(
        &self,
        query: &str,
        (start, end): (i64, i64),
        step: Duration,
    ) -> Result<Vec<(SeriesLabels, Vec<(i64, f64)>)>, Error> {
        let range = || (self.client).query_range(query, start, end, step.as_secs_f64());
        let series: Vec<RangeVector> = self.ask(query, || range().get_raw()).await?;
        let series = series.into_iter().map(RangeVector::into_inner);
        Ok(series
            .map(|(labels, samples)| {
                let points = samples.iter().map(|at| (at.timestamp() as i64, at.value()));
                let points = points.filter(|&(_, value)| is_amount(value));
                (SeriesLabels(labels), points.collect())
            })
            .collect())
    }

    async fn ask<T, F>(&self, query: &str, request: impl Fn() -> F) -> Result<Vec<T>, Error>
    where
        T: DeserializeOwned,
        F: Future<Output = Result<Response, prometheus_http_query::Error>>,
    {
        let exchange = || async {
            let response = request().await;
            let response =
                response.map_err(|it| Failure::passing_if(was_cut(&it), unreachable(it)))?;
            answer::read(query, response).await
        };
        retried(|| async {
            let answer = tokio::time::timeout(self.timeout, exchange()).await;
            answer.unwrap_or(Err(Failure::lasting(Error::TimedOut(self.timeout))))
        })
        .await
    }
}

fn is_amount(value: f64) -> bool {
    (0.0..f64::INFINITY).contains(&value)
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

/// Whether a connection was made, and then lost.
fn was_cut(error: &prometheus_http_query::Error) -> bool {
    let prometheus_http_query::Error::Client(error) = error else {
        return false;
    };
    (error.inner()).is_some_and(|cause| cause.is_request() && !cause.is_connect())
}

fn unreachable(error: impl std::error::Error + 'static) -> Error {
    Error::Unreachable(root_cause(&error).into())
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
