//! Whom a cgroup belongs to: by its path, the API server and the kubelet's log folders.

mod directory;
mod error;
mod logs;
mod memory;
mod object;
mod path;
mod runtimes;
#[cfg(test)]
mod tests;
mod watch;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use pipe_core::model::identity::{Owner, Pod, PodName, Standalone};

pub use self::error::Error;
use self::logs::Logs;
use self::memory::Memory;
use self::path::InPod;
pub use self::path::{Place, place};
pub use self::runtimes::Runtimes;
use self::watch::Watch;
use super::failures::Failure;

/// By this age a container has its log link and its status, and its entry point has handed over
/// to its main process.
const SETTLED: Duration = Duration::from_secs(4);

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
struct Named {
    name: PodName,
    request_millicores: Option<u64>,
}

pub struct Names {
    watch: Watch,
    logs: Logs,
    pods: Memory<Named>,
    processes: Memory<String>,
    runtimes: Runtimes,
    container_names: Memory<String>,
    swept_at: Instant,
    /// An answer was given that time alone may change.
    is_unsettled: bool,
}

impl Names {
    /// With a node's name, watches its pods from a task on the current runtime.
    pub async fn start(log_root: &Path, node_name: Option<&str>) -> Result<Self, Error> {
        let watch = match node_name {
            Some(node_name) => Watch::start(node_name).await?,
            None => Watch::default(),
        };
        Ok(Self::new(log_root, watch))
    }

    fn new(log_root: &Path, watch: Watch) -> Self {
        let mut logs = Logs::new(log_root);
        logs.refresh();
        Self {
            watch,
            logs,
            pods: Memory::new(),
            processes: Memory::new(),
            runtimes: Runtimes::default(),
            container_names: Memory::new(),
            swept_at: Instant::now(),
            is_unsettled: false,
        }
    }

    pub fn with_runtimes(self, runtimes: Runtimes) -> Self {
        Self { runtimes, ..self }
    }

    /// Whether any source has changed since the last call.
    pub fn refresh(&mut self) -> bool {
        if self.swept_at.elapsed() >= SWEEP_INTERVAL {
            self.swept_at = Instant::now();
            self.pods.sweep();
            self.processes.sweep();
            self.container_names.sweep();
        }
        self.logs.refresh() | std::mem::take(&mut self.watch.pods().has_changed)
    }

    /// Whether time alone may change an owner that was given since the last call.
    pub fn take_unsettled(&mut self) -> bool {
        std::mem::take(&mut self.is_unsettled)
    }

    /// The owner of the cgroup at `path` below the mount, whose directory is `dir`.
    pub fn owner(&mut self, path: &str, dir: &Path) -> Owner {
        let dir_of = |root: &str| {
            let depth = path[root.len()..].matches('/').count();
            dir.ancestors().nth(depth).unwrap_or(dir)
        };
        match place(path) {
            Place::Host => Owner::Host,
            Place::Standalone {
                root,
                runtime,
                container_id,
            } => Owner::Standalone(Standalone {
                root: root.to_owned(),
                runtime: runtime.to_owned(),
                container_id: container_id.to_owned(),
                name: self.container_name(runtime, container_id, dir_of(root)),
                process: self.main_process(dir_of(root)),
            }),
            Place::Pod(place) => {
                let named = self.name(&place, dir_of(place.root));
                Owner::Pod(Box::new(Pod {
                    root: place.root.to_owned(),
                    uid: place.uid,
                    qos: place.qos,
                    container_id: place.container_id.map(str::to_owned),
                    request_millicores: named.as_ref().and_then(|named| named.request_millicores),
                    name: named.map(|named| named.name),
                }))
            }
        }
    }

    /// Names a cgroup that went before its name was settled, and says whether it did. One that no
    /// source knows counts under its pod.
    pub fn name_at_last(&self, owner: &mut Owner) -> bool {
        if let Owner::Pod(pod) = owner
            && pod.name.is_none()
            && let Some(named) = (self.look_up(&pod.uid, pod.container_id.as_deref()))
                .or_else(|| self.look_up(&pod.uid, None))
        {
            (pod.name, pod.request_millicores) = (Some(named.name), named.request_millicores);
            return true;
        }
        false
    }

    fn container_name(&mut self, runtime: &str, id: &str, dir: &Path) -> Option<String> {
        if self.container_names.get(dir).is_none()
            && let Some(name) = self.unless_failed(dir, self.runtimes.name(runtime, id))
        {
            self.container_names.keep(dir, name);
        }
        self.container_names.get(dir).cloned()
    }

    fn main_process(&mut self, dir: &Path) -> Option<String> {
        let is_young = self.is_young(dir);
        if (is_young || self.processes.get(dir).is_none())
            && let Some(process) = self.unless_failed(dir, directory::main_process(dir))
        {
            self.processes.keep(dir, process);
        }
        self.processes.get(dir).cloned()
    }

    fn name(&mut self, place: &InPod, dir: &Path) -> Option<Named> {
        let before = self.pods.get(dir).cloned();
        let found = self.look_up(&place.uid, place.container_id).or_else(|| {
            let is_sandbox = match &before {
                Some(before) => before.name.container.is_none(),
                None => self.is_sandbox(place, dir),
            };
            is_sandbox.then(|| self.look_up(&place.uid, None))?
        });
        // The log folders outlast a deleted pod, but know neither its workload nor its request.
        let is_watched = self.watch.pods().get(&place.uid).is_some();
        let is_news = |found: &Named| match &before {
            Some(before) if is_watched => found != before,
            Some(before) => found.name.container != before.name.container,
            None => true,
        };
        let Some(named) = found.filter(is_news) else {
            return before;
        };
        self.pods.keep(dir, named.clone());
        Some(named)
    }

    /// What the sources say now of a container or, without an id, of the pod itself.
    fn look_up(&self, uid: &str, container_id: Option<&str>) -> Option<Named> {
        let pods = self.watch.pods();
        let logged = match container_id {
            Some(id) => self.logs.container(id),
            None => self.logs.pod(uid),
        };
        let Some(pod) = pods.get(uid) else {
            return logged.map(|name| Named {
                name: name.clone(),
                request_millicores: None,
            });
        };
        let mut named = Named {
            name: pod.name.clone(),
            request_millicores: None,
        };
        if let Some(id) = container_id {
            // The log link comes a second or so before the status.
            let by_id = (pod.containers.iter()).find(|known| known.ids.iter().any(|own| own == id));
            let name =
                by_id.map_or_else(|| logged?.container.as_ref(), |known| Some(&known.name))?;
            let known = pod.containers.iter().find(|known| known.name == *name);
            named.name.container = Some(name.clone());
            named.request_millicores = known.and_then(|known| known.request_millicores);
        }
        Some(named)
    }

    /// No source lists sandboxes. One is older than its pod's containers, and stays nameless when
    /// a source that would have named a container by now has not.
    fn is_sandbox(&mut self, place: &InPod, dir: &Path) -> bool {
        let is_listed_in_full = {
            let pods = self.watch.pods();
            let pod = pods.get(&place.uid).filter(|_| pods.is_current);
            pod.is_some_and(|pod| !pod.containers.iter().any(|known| known.is_due))
        };
        if !(is_listed_in_full || self.logs.pod(&place.uid).is_some()) || self.is_young(dir) {
            return false;
        }
        let is_named = |id: &str| self.look_up(&place.uid, Some(id)).is_some();
        let oldest = directory::oldest_unnamed(dir, &place.uid, is_named);
        let oldest = self.unless_failed(dir, oldest);
        oldest.as_deref() == place.container_id
    }

    fn is_young(&mut self, dir: &Path) -> bool {
        let age = directory::age(dir).unwrap_or_else(|error| {
            report(dir, &error);
            Some(Duration::ZERO)
        });
        let is_young = age.is_some_and(|age| age < SETTLED);
        self.is_unsettled |= is_young;
        is_young
    }

    /// After a failure there is no answer yet, and the question is asked again.
    fn unless_failed<T>(&mut self, dir: &Path, answer: io::Result<Option<T>>) -> Option<T> {
        self.is_unsettled |= answer.is_err();
        answer.inspect_err(|error| report(dir, error)).ok()?
    }
}

fn report(dir: &Path, error: &io::Error) {
    Failure::Name.report(format_args!("cannot tell whose cgroup {dir:?} is: {error}"));
}
