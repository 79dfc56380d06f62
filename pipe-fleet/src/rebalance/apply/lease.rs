//! The Lease that keeps two runs apart, and on which they leave notes for each other.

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
use crate::rebalance::plan::Memory;

/// The same for everyone, whatever their `-n` and their context say.
const NAMESPACE: &str = "kube-system";
const NAME: &str = "pipe-rebalance";
const MEMORY: &str = "pipe/rebalance-memory";

const TERM: SignedDuration = SignedDuration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(2);
/// Well inside the term, so that a run that cannot renew has stopped before another starts.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(20);

pub struct Lease {
    api: Api<Object>,
    holder: String,
    /// Keeps a renewal and a note from conflicting.
    writing: Mutex<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("this run no longer holds the Lease {NAMESPACE}/{NAME}")]
struct Lost;

/// What earlier runs noted. It takes no Lease.
pub async fn memory(client: &Client) -> Result<Memory> {
    let object = get(&Api::namespaced(client.clone(), NAMESPACE)).await?;
    object.map_or(Ok(Memory::default()), |object| noted(&object))
}

impl Lease {
    /// Waits out the term of a run that has crashed, and refuses as soon as one proves alive.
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
                !is_renewed && until <= Timestamp::now() + TERM,
                "another run ({holder}) holds the Lease {NAMESPACE}/{NAME}; wait for it to end"
            );
            sleep(RENEWAL / 4).await;
        };

        let mut object = found.clone().unwrap_or_default();
        object.metadata.name = Some(NAME.to_owned());
        object.spec = Some(LeaseSpec {
            holder_identity: Some(lease.holder.clone()),
            lease_duration_seconds: Some(TERM.as_secs() as i32),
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

    /// Renews it for as long as that works.
    pub async fn keep(&self) -> anyhow::Error {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEWAL).await;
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
    pub async fn note(&self, memory: &Memory) -> Result<()> {
        self.update(|object| {
            let text = serde_json::to_string(memory)?;
            object.annotations_mut().insert(MEMORY.to_owned(), text);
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

fn noted(object: &Object) -> Result<Memory> {
    let Some(text) = object.annotations().get(MEMORY) else {
        return Ok(Memory::default());
    };
    serde_json::from_str(text).with_context(|| {
        format!("cannot read the annotation {MEMORY} of the Lease {NAMESPACE}/{NAME}; remove it")
    })
}
