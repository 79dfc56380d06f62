//! Keeps a copy of one node's pods, through any failure of the API server.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::TryStreamExt;
use kube::runtime::watcher::{self, DefaultBackoff, Event, watcher};
use kube::{Api, Client, Config};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::error::Error;
use super::object::{KnownPod, PodObject};

/// How long the start waits for the first list, so that series begin under their final labels.
const FIRST_LIST: Duration = Duration::from_secs(3);

/// The API server ends a quiet watch after 290 s, so a longer silence is a connection that hangs.
const SILENCE: Duration = Duration::from_secs(310);

#[derive(Default)]
pub struct Pods {
    pub by_uid: HashMap<String, KnownPod>,
    /// False while the API server cannot be heard.
    pub is_current: bool,
    pub has_changed: bool,
}

impl Pods {
    pub fn get(&self, uid: &str) -> Option<&KnownPod> {
        let is_mirror = |pod: &&KnownPod| pod.config_hash.as_deref() == Some(uid);
        (self.by_uid.get(uid)).or_else(|| self.by_uid.values().find(is_mirror))
    }
}

/// By default, it knows no pods and contacts nobody.
#[derive(Default)]
pub struct Watch {
    shared: Arc<Shared>,
    task: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    pods: Mutex<Pods>,
    has_answered: Notify,
}

impl Watch {
    pub async fn start(node_name: &str) -> Result<Self, Error> {
        let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
        if node_name.is_empty() || !node_name.chars().all(is_allowed) {
            return Err(Error::NodeName(node_name.to_owned()));
        }
        let mut config = (Config::infer().await).map_err(|error| Error::Client(error.into()))?;
        config.default_retry = false;
        config.read_timeout = Some(SILENCE);
        let client = Client::try_from(config).map_err(|error| Error::Client(error.into()))?;
        // Only an unpaged list of any version is served from the API server's cache by node. Any
        // other has it read every pod of the cluster, once for each agent.
        let selection = watcher::Config {
            page_size: None,
            ..watcher::Config::default()
                .fields(&format!("spec.nodeName={node_name}"))
                .any_semantic()
        };

        let mut watch = Self::default();
        let shared = Arc::clone(&watch.shared);
        watch.task.spawn(shared.follow(Api::all(client), selection));
        let _ = tokio::time::timeout(FIRST_LIST, watch.shared.has_answered.notified()).await;
        Ok(watch)
    }

    pub fn pods(&self) -> MutexGuard<'_, Pods> {
        self.shared.pods()
    }
}

impl Shared {
    fn pods(&self) -> MutexGuard<'_, Pods> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists afresh after every failure: a resumed watch would not tell when it has caught up.
    async fn follow(self: Arc<Self>, api: Api<PodObject>, selection: watcher::Config) {
        for pause in DefaultBackoff::default() {
            if let Err(error) = self.mirror(api.clone(), selection.clone()).await {
                tracing::warn!(
                    "cannot watch this node's pods: {error}; measuring goes on with the names \
                     at hand, and the next try is in {pause:.0?}"
                );
            }
            self.pods().is_current = false;
            self.has_answered.notify_one();
            tokio::time::sleep(pause).await;
        }
    }

    async fn mirror(&self, api: Api<PodObject>, selection: watcher::Config) -> watcher::Result<()> {
        let mut events = pin!(watcher(api, selection));
        let mut listed = HashMap::new();
        while let Some(event) = events.try_next().await? {
            let pods = &mut *self.pods();
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => drop(listed.insert(object.uid, object.pod)),
                Event::InitDone => {
                    tracing::info!("watching this node's pods: {} now", listed.len());
                    *pods = Pods {
                        by_uid: std::mem::take(&mut listed),
                        is_current: true,
                        has_changed: true,
                    };
                    self.has_answered.notify_one();
                }
                Event::Apply(object) => {
                    pods.has_changed |= pods.by_uid.get(&object.uid) != Some(&object.pod);
                    pods.by_uid.insert(object.uid, object.pod);
                }
                Event::Delete(object) => drop(pods.by_uid.remove(&object.uid)),
            }
        }
        Ok(())
    }
}
