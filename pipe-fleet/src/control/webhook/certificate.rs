//! The webhook's certificate. Each process signs its own and adds it to the configuration's
//! `caBundle`, so no key is ever stored, and the controller needs no access to Secrets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use rcgen::{CertificateParams, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use crate::cluster::error::{has_code, plainly};

/// How often the bundle is checked, since an upgrade of the chart may empty it.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long the API servers get to see a new certificate before it is used.
const SPREAD: Duration = Duration::from_secs(2);
/// How far the API servers' clocks may be behind.
const SKEW: Duration = Duration::from_hours(1);
/// A process that keeps crashing must not fill the bundle. A live one adds its own again.
const MAX_IN_BUNDLE: usize = 16;
/// Starts each entry of the bundle, with the time at which it can go. PEM ignores such lines.
const HEADING: &str = "# Pipe, until ";

#[derive(Default)]
pub struct Certificates {
    serving: Mutex<Option<Arc<Certificate>>>,
}

struct Certificate {
    hosts: Vec<String>,
    entry: String,
    renew_at: Timestamp,
    tls: Arc<ServerConfig>,
}

impl Certificates {
    pub fn serving(&self) -> Option<Arc<ServerConfig>> {
        Some(self.current()?.tls.clone())
    }

    /// Keeps a certificate in the configuration of this name, and renews it halfway through its life.
    pub async fn keep(&self, client: &Client, name: &str, lifetime: Duration) {
        let api = Api::all(client.clone());
        loop {
            if let Err(error) = self.check(&api, name, lifetime).await {
                tracing::warn!(
                    "cannot put a certificate in the MutatingWebhookConfiguration {name}: {error:#}"
                );
            }
            tokio::time::sleep(CHECK_INTERVAL.min(lifetime / 8)).await;
        }
    }

    async fn check(
        &self,
        api: &Api<MutatingWebhookConfiguration>,
        name: &str,
        lifetime: Duration,
    ) -> Result<()> {
        loop {
            let (old, now) = (api.get(name).await.map_err(plainly)?, Timestamp::now());
            let mut new = old.clone();
            let mut webhooks = new.webhooks.iter_mut().flatten();
            let config = &mut webhooks.next().context("it has no webhook")?.client_config;
            let (hosts, serving) = (hosts(config)?, self.current());
            let next = match serving
                .clone()
                .filter(|it| it.renew_at > now && it.hosts == hosts)
            {
                Some(current) => current,
                None => Arc::new(Certificate::new(hosts, now, lifetime)?),
            };
            let bundle = String::from_utf8(config.ca_bundle.take().unwrap_or_default().0)?;
            config.ca_bundle = Some(ByteString(with_entry(&bundle, &next.entry, now).into()));
            if new != old {
                match api.replace(name, &PostParams::default(), &new).await {
                    Err(error) if has_code(&error, 409) => continue,
                    written => drop(written.map_err(plainly)?),
                }
                tokio::time::sleep(SPREAD.min(lifetime / 8)).await;
            }
            *self
                .serving
                .lock()
                .expect("nothing panics while it holds the lock") = Some(next);
            return Ok(());
        }
    }

    fn current(&self) -> Option<Arc<Certificate>> {
        self.serving
            .lock()
            .expect("nothing panics while it holds the lock")
            .clone()
    }
}

impl Certificate {
    fn new(hosts: Vec<String>, now: Timestamp, lifetime: Duration) -> Result<Self> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new(hosts.clone())?);
        params.not_before = std::time::SystemTime::from(now - SKEW).into();
        params.not_after = std::time::SystemTime::from(now + lifetime).into();
        let signed = params.self_signed(&key)?;
        let secret = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[expect(
            deprecated,
            reason = "kube uses ring too, and it needs no CMake to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ServerConfig::builder_with_provider(provider);
        let tls = tls
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        Ok(Self {
            hosts,
            entry: format!("{}\n{}", now + lifetime, signed.pem()),
            renew_at: now + lifetime / 2,
            tls: Arc::new(tls.with_single_cert(vec![signed.der().clone()], secret)?),
        })
    }
}

/// The name by which the API server calls the webhook.
fn hosts(config: &WebhookClientConfig) -> Result<Vec<String>> {
    if let Some(service) = &config.service {
        return Ok(vec![format!("{}.{}.svc", service.name, service.namespace)]);
    }
    let url: hyper::Uri = config.url.as_deref().unwrap_or_default().parse()?;
    let host = url.host().context("its URL has no host")?;
    Ok(vec![host.trim_matches(['[', ']']).to_owned()])
}

/// The bundle with this entry, and without those that have expired.
fn with_entry(bundle: &str, own: &str, now: Timestamp) -> String {
    let is_valid = |entry: &&str| {
        let until = entry
            .lines()
            .next()
            .and_then(|it| it.parse::<Timestamp>().ok());
        until.is_some_and(|until| until > now)
    };
    let mut entries = Vec::from_iter(bundle.split(HEADING).filter(is_valid));
    if !entries.contains(&own) {
        entries.push(own);
    }
    entries.drain(..entries.len().saturating_sub(MAX_IN_BUNDLE));
    entries.iter().flat_map(|entry| [HEADING, entry]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_keeps_other_replicas_certificates_until_they_expire_or_crowd_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let entry = |until| format!("{}\nPEM\n", at(until));
        let both = with_entry(&with_entry("", &entry(10), at(0)), &entry(20), at(0));
        assert_eq!(both.matches("PEM").count(), 2);
        assert_eq!(with_entry(&both, &entry(10), at(5)), both);
        assert_eq!(
            with_entry(&both, &entry(20), at(15)),
            with_entry("", &entry(20), at(0))
        );
        let crowded = (30..99).fold(both, |all, until| with_entry(&all, &entry(until), at(0)));
        assert_eq!(crowded.matches("PEM").count(), MAX_IN_BUNDLE);
        assert!(crowded.ends_with(&entry(98)));
    }
}
