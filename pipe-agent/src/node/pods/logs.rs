//! Names from the kubelet's log folders, which need no API server.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pipe_core::model::identity::PodName;

use crate::node::failures::{Failure, if_present};

/// The kubelet cuts a link's name at 255 bytes, so only the start of an id can be relied on.
const ID_PREFIX: usize = 12;

/// A folder can change twice within one tick of its timestamp, which may be as coarse as this.
const TIMESTAMP_TICK: Duration = Duration::from_secs(2);

pub struct Logs {
    pods: Folder,
    containers: Folder,
}

impl Logs {
    pub fn new(root: &Path) -> Self {
        Self {
            pods: Folder::new(root.join("pods"), pod_folder),
            containers: Folder::new(root.join("containers"), container_link),
        }
    }

    /// Whether any name came or went.
    pub fn refresh(&mut self) -> bool {
        self.pods.refresh() | self.containers.refresh()
    }

    pub fn pod(&self, uid: &str) -> Option<&PodName> {
        self.pods.names.get(uid)
    }

    pub fn container(&self, id: &str) -> Option<&PodName> {
        self.containers.names.get(id.get(..ID_PREFIX)?)
    }
}

type Parser = fn(&str) -> Option<(String, PodName)>;

struct Folder {
    path: PathBuf,
    parse: Parser,
    /// The folder's timestamp when it was read, if no later change can share it.
    read_at: Option<SystemTime>,
    names: HashMap<String, PodName>,
}

impl Folder {
    fn new(path: PathBuf, parse: Parser) -> Self {
        Self {
            path,
            parse,
            read_at: None,
            names: HashMap::new(),
        }
    }

    fn refresh(&mut self) -> bool {
        let modified = self.path.metadata().and_then(|meta| meta.modified()).ok();
        if modified.is_some() && modified == self.read_at {
            return false;
        }
        let names = match self.read() {
            Ok(names) => names,
            Err(error) => {
                let path = &self.path;
                Failure::Name.report(format_args!("cannot read names from {path:?}: {error}"));
                return false;
            }
        };
        self.read_at = modified.filter(|time| time.elapsed().is_ok_and(|age| age > TIMESTAMP_TICK));
        std::mem::replace(&mut self.names, names) != self.names
    }

    fn read(&self) -> io::Result<HashMap<String, PodName>> {
        let mut names = HashMap::new();
        // A host without a kubelet has no such folder.
        for entry in if_present(self.path.read_dir())?.into_iter().flatten() {
            names.extend(entry?.file_name().to_str().and_then(self.parse));
        }
        Ok(names)
    }
}

/// `NAMESPACE_POD_UID`
fn pod_folder(file_name: &str) -> Option<(String, PodName)> {
    let (namespace, rest) = file_name.split_once('_')?;
    let (pod, uid) = rest.split_once('_')?;
    Some((uid.to_owned(), name(namespace, pod, None)))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`
fn container_link(file_name: &str) -> Option<(String, PodName)> {
    let (pod, rest) = file_name.strip_suffix(".log")?.split_once('_')?;
    let (namespace, rest) = rest.split_once('_')?;
    let (container, id) = rest.rsplit_once('-')?;
    let key = id.get(..ID_PREFIX)?.to_owned();
    Some((key, name(namespace, pod, Some(container))))
}

fn name(namespace: &str, pod: &str, container: Option<&str>) -> PodName {
    PodName {
        namespace: namespace.to_owned(),
        pod: pod.to_owned(),
        container: container.map(str::to_owned),
        workload: None,
    }
}
