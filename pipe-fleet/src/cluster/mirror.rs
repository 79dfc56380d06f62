//! A copy in memory of some of the cluster's objects, which a watch keeps current.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::patience::root_cause;

/// By namespace and name.
type Objects<T> = BTreeMap<(String, String), Arc<T>>;

/// It holds `None` until the first list is whole.
pub struct Mirror<T>(Mutex<Option<Objects<T>>>);

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Mirror<T> {
    pub fn is_filled(&self) -> bool {
        self.with(|objects| objects.is_some())
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        let key = (namespace.to_owned(), name.to_owned());
        self.with(|objects| objects.as_ref()?.get(&key).cloned())
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        self.with(|objects| {
            let first = (namespace.to_owned(), String::new());
            (objects.iter().flat_map(|all| all.range(&first..)))
                .take_while(|((own, _), _)| own == namespace)
                .map(|(_, kept)| kept.clone())
                .collect()
        })
    }

    /// Holds what `keep` makes of each object, for ever.
    pub async fn follow<K>(&self, api: Api<K>, which: Config, keep: impl Fn(K) -> Option<T>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let mut listed = Objects::new();
        let mut events = std::pin::pin!(watcher(api, which).default_backoff());
        while let Some(event) = events.next().await {
            let (key, kept) = match event {
                Ok(Event::Apply(object)) => (key(&object), keep(object)),
                Ok(Event::Delete(object)) => (key(&object), None),
                Ok(Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    let key = key(&object);
                    listed.extend(keep(object).map(|kept| (key, Arc::new(kept))));
                    continue;
                }
                Ok(Event::InitDone) => {
                    self.with(|objects| objects.replace(std::mem::take(&mut listed)));
                    continue;
                }
                Err(error) => {
                    tracing::warn!("cannot watch {}: {}", K::plural(&()), root_cause(&error));
                    continue;
                }
            };
            self.with(|objects| match kept {
                Some(kept) => objects.as_mut()?.insert(key, Arc::new(kept)),
                None => objects.as_mut()?.remove(&key),
            });
        }
    }

    fn with<R>(&self, look: impl FnOnce(&mut Option<Objects<T>>) -> R) -> R {
        look(
            &mut self
                .0
                .lock()
                .expect("nothing panics while it holds the lock"),
        )
    }
}
