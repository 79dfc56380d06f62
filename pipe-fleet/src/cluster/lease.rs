//! A Lease, which lets only one process act at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::coordination::v1::{Lease as Object, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::error::{has_code, plainly};

/// The same for everyone, whatever their `-n` and their context say.
pub const NAMESPACE: &str = "kube-system";

const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(30);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// Well inside the Lease's duration, so that a run that cannot renew has stopped before another starts.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(20);

pub struct Lease {
    api: Api<Object>,
    name: &'static str,
    holder: String,
    /// Keeps a renewal and a write of an annotation from conflicting.
    writing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("this run no longer holds the Lease {NAMESPACE}/{0}")]
struct Lost(&'static str);

#[derive(Debug, thiserror::Error)]
#[error("another run ({holder}) holds the Lease {NAMESPACE}/{name}; wait for it to end")]
pub struct Held {
    name: &'static str,
    holder: String,
}

/// Reads an annotation, without taking the Lease.
pub async fn annotation(client: &Client, name: &str, key: &str) -> Result<Option<String>> {
    let object = get(&Api::namespaced(client.clone(), NAMESPACE), name).await?;
    Ok(object.and_then(|mut object| object.annotations_mut().remove(key)))
}

impl Lease {
    /// Takes the Lease. If another run holds it, this waits for it to expire, and fails as soon
    /// as the holder renews it.
    pub async fn acquire(client: &Client, name: &'static str) -> Result<Self> {
        // In a pod there is no user, and the host's name is the pod's.
        let user = std::env::var("USER").or(std::env::var("HOSTNAME"));
        let user = user.unwrap_or_else(|_| "pipe".to_owned());
        let lease = Self {
            api: Api::namespaced(client.clone(), NAMESPACE),
            name,
            holder: format!("{user}/{}/{}", std::process::id(), Timestamp::now()),
            writing: Mutex::new(()),
        };
        let mut first_seen = None;
        let found = loop {
            let found = get(&lease.api, name).await?;
            let Some((holder, until)) = found.as_ref().and_then(held_until) else {
                break found;
            };
            let is_renewed = *first_seen.get_or_insert(until) != until;
            let holder = holder.to_owned();
            ensure!(
                !is_renewed && until <= Timestamp::now() + LEASE_DURATION,
                Held { name, holder }
            );
            sleep(RENEW_INTERVAL / 4).await;
        };

        let mut object = found.clone().unwrap_or_default();
        object.metadata.name = Some(name.to_owned());
        object.spec = Some(LeaseSpec {
            holder_identity: Some(lease.holder.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: Some(MicroTime(Timestamp::now())),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match found {
            Some(_) => (lease.api.replace(name, &PostParams::default(), &object)).await,
            None => lease.api.create(&PostParams::default(), &object).await,
        };
        match written {
            Ok(_) => Ok(lease),
            Err(error) if has_code(&error, 409) => {
                let holder = "which has just taken it".to_owned();
                bail!(Held { name, holder })
            }
            Err(error) => Err(plainly(error).context("cannot take the Lease")),
        }
    }

    /// Renews the Lease until that fails, and returns why.
    pub async fn keep(&self) -> anyhow::Error {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_INTERVAL).await;
            let left = RENEWAL_DEADLINE.saturating_sub(renewed.elapsed());
            match timeout(left, self.update(|_| ())).await {
                Ok(Ok(())) => renewed = Instant::now(),
                Ok(Err(error)) if error.is::<Lost>() || left.is_zero() => return error,
                Ok(Err(error)) => tracing::warn!("{error:#}"),
                Err(_) => return anyhow!("the Lease could not be renewed in time"),
            }
        }
    }

    /// It fails unless this run still holds the Lease.
    pub async fn annotate(&self, key: &str, text: &str) -> Result<()> {
        self.update(|object| drop(object.annotations_mut().insert(key.into(), text.into())))
            .await
    }

    pub async fn release(self) -> Result<()> {
        let release = self.update(|object| object.spec = Some(LeaseSpec::default()));
        timeout(RENEWAL_DEADLINE, release).await?
    }

    async fn update(&self, change: impl Fn(&mut Object)) -> Result<()> {
        let _turn = self.writing.lock().await;
        loop {
            let mut object = get(&self.api, self.name).await?.ok_or(Lost(self.name))?;
            let spec = object.spec.get_or_insert_default();
            ensure!(
                spec.holder_identity.as_ref() == Some(&self.holder),
                Lost(self.name)
            );
            spec.renew_time = Some(MicroTime(Timestamp::now()));
            change(&mut object);
            match (self.api.replace(self.name, &PostParams::default(), &object)).await {
                Err(error) if has_code(&error, 409) => {}
                written => {
                    let written = written.map(drop).map_err(plainly);
                    return written.context("cannot update the Lease");
                }
            }
        }
    }
}

async fn get(api: &Api<Object>, name: &str) -> Result<Option<Object>> {
    let found = timeout(RENEWAL_DEADLINE, api.get_opt(name)).await;
    (found.map_err(|_| anyhow!("the API server does not answer")))
        .and_then(|found| found.map_err(plainly))
        .with_context(|| format!("cannot read the Lease {NAMESPACE}/{name}"))
}

fn held_until(object: &Object) -> Option<(&str, Timestamp)> {
    let spec = object.spec.as_ref()?;
    let holder = spec.holder_identity.as_deref().filter(|h| !h.is_empty())?;
    let term = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    let until = spec.renew_time.as_ref()?.0.checked_add(term).ok()?;
    (until > Timestamp::now()).then_some((holder, until))
}
