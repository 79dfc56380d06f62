//! The Lease that lets only one run act at a time. An annotation on it holds the runs' history.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::coordination::v1::{Lease as Object, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::cluster::error::{has_code, plainly};
use crate::rebalance::plan::RunHistory;

/// The same for everyone, whatever their `-n` and their context say.
const NAMESPACE: &str = "kube-system";
const NAME: &str = "pipe-rebalance";
const HISTORY_ANNOTATION: &str = "pipe/rebalance-memory";

const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(30);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// Well inside the Lease's duration, so that a run that cannot renew has stopped before another starts.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(20);

pub struct Lease {
    api: Api<Object>,
    holder: String,
    /// Keeps a renewal and a write of the history from conflicting.
    writing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("this run no longer holds the Lease {NAMESPACE}/{NAME}")]
struct Lost;

/// Reads the history of earlier runs, without taking the Lease.
pub async fn history(client: &Client) -> Result<RunHistory> {
    let object = get(&Api::namespaced(client.clone(), NAMESPACE)).await?;
    object.map_or(Ok(RunHistory::default()), |object| history_of(&object))
}

impl Lease {
    /// Takes the Lease. If another run holds it, this waits for it to expire, and fails as soon
    /// as the holder renews it.
    pub async fn acquire(client: &Client) -> Result<Self> {
        let user = std::env::var("USER").unwrap_or_else(|_| "pipe".to_owned());
        let lease = Self {
            api: Api::namespaced(client.clone(), NAMESPACE),
            holder: format!("{user}/{}/{}", std::process::id(), Timestamp::now()),
            writing: Mutex::new(()),
        };
        let mut first_seen = None;
        let found = loop {
            let found = get(&lease.api).await?;
            let Some((holder, until)) = found.as_ref().and_then(held_until) else {
                break found;
            };
            let is_renewed = *first_seen.get_or_insert(until) != until;
            ensure!(
                !is_renewed && until <= Timestamp::now() + LEASE_DURATION,
                "another run ({holder}) holds the Lease {NAMESPACE}/{NAME}; wait for it to end"
            );
            sleep(RENEW_INTERVAL / 4).await;
        };

        let mut object = found.clone().unwrap_or_default();
        object.metadata.name = Some(NAME.to_owned());
        object.spec = Some(LeaseSpec {
            holder_identity: Some(lease.holder.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: Some(MicroTime(Timestamp::now())),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match found {
            Some(_) => (lease.api.replace(NAME, &PostParams::default(), &object)).await,
            None => lease.api.create(&PostParams::default(), &object).await,
        };
        match written {
            Ok(_) => Ok(lease),
            Err(error) if has_code(&error, 409) => {
                bail!("another run has just taken the Lease {NAMESPACE}/{NAME}; wait for it to end")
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
            match timeout(left, self.update(|_| Ok(()))).await {
                Ok(Ok(())) => renewed = Instant::now(),
                Ok(Err(error)) if error.is::<Lost>() || left.is_zero() => return error,
                Ok(Err(error)) => tracing::warn!("{error:#}"),
                Err(_) => return anyhow!("the Lease could not be renewed in time"),
            }
        }
    }

    /// It fails unless this run still holds the Lease.
    pub async fn save_history(&self, history: &RunHistory) -> Result<()> {
        self.update(|object| {
            let text = serde_json::to_string(history)?;
            object
                .annotations_mut()
                .insert(HISTORY_ANNOTATION.to_owned(), text);
            Ok(())
        })
        .await
    }

    pub async fn release(self) -> Result<()> {
        let release = self.update(|object| {
            object.spec = Some(LeaseSpec::default());
            Ok(())
        });
        timeout(RENEWAL_DEADLINE, release).await?
    }

    async fn update(&self, change: impl Fn(&mut Object) -> Result<()>) -> Result<()> {
        let _turn = self.writing.lock().await;
        loop {
            let mut object = get(&self.api).await?.ok_or(Lost)?;
            let spec = object.spec.get_or_insert_default();
            ensure!(spec.holder_identity.as_ref() == Some(&self.holder), Lost);
            spec.renew_time = Some(MicroTime(Timestamp::now()));
            change(&mut object)?;
            match (self.api.replace(NAME, &PostParams::default(), &object)).await {
                Err(error) if has_code(&error, 409) => {}
                written => {
                    let written = written.map(drop).map_err(plainly);
                    return written.context("cannot update the Lease");
                }
            }
        }
    }
}

async fn get(api: &Api<Object>) -> Result<Option<Object>> {
    let found = timeout(RENEWAL_DEADLINE, api.get_opt(NAME)).await;
    (found.map_err(|_| anyhow!("the API server does not answer")))
        .and_then(|found| found.map_err(plainly))
        .with_context(|| format!("cannot read the Lease {NAMESPACE}/{NAME}"))
}

fn held_until(object: &Object) -> Option<(&str, Timestamp)> {
    let spec = object.spec.as_ref()?;
    let holder = spec.holder_identity.as_deref().filter(|h| !h.is_empty())?;
    let term = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    let until = spec.renew_time.as_ref()?.0.checked_add(term).ok()?;
    (until > Timestamp::now()).then_some((holder, until))
}

fn history_of(object: &Object) -> Result<RunHistory> {
    let Some(text) = object.annotations().get(HISTORY_ANNOTATION) else {
        return Ok(RunHistory::default());
    };
    serde_json::from_str(text).with_context(|| {
        format!("cannot read the annotation {HISTORY_ANNOTATION} of the Lease {NAMESPACE}/{NAME}; remove it")
    })
}
