//! What Docker and Podman call their containers, by their own files.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::node::failures::if_present;

#[derive(Clone, Debug, Default)]
pub struct Runtimes {
    pub docker_root: PathBuf,
    pub podman_root: PathBuf,
}

#[derive(Deserialize)]
struct DockerContainer {
    #[serde(rename = "Name")]
    name: String,
}

#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

impl Runtimes {
    /// `None` if the runtime keeps no file for it here.
    pub fn name(&self, runtime: &str, id: &str) -> io::Result<Option<String>> {
        let name = match runtime {
            "docker" => {
                let file = self
                    .docker_root
                    .join(format!("containers/{id}/config.v2.json"));
                read::<DockerContainer>(file)?.map(|it| it.name.trim_start_matches('/').to_owned())
            }
            "podman" => self.of_podman(id)?,
            _ => None,
        };
        Ok(name.filter(|name| !name.is_empty()))
    }

    fn of_podman(&self, id: &str) -> io::Result<Option<String>> {
        // Containers that are to be removed when they end are in a list of their own.
        for list in ["containers.json", "volatile-containers.json"] {
            for driver in ["overlay", "btrfs", "zfs", "vfs"] {
                let file = self.podman_root.join(format!("{driver}-containers/{list}"));
                let containers: Vec<PodmanContainer> = read(file)?.unwrap_or_default();
                if let Some(container) = containers.into_iter().find(|it| it.id == id) {
                    return Ok(container.names.into_iter().next());
                }
            }
        }
        Ok(None)
    }
}

fn read<T: DeserializeOwned>(path: PathBuf) -> io::Result<Option<T>> {
    let file = if_present(File::open(path))?;
    Ok(file
        .map(|it| serde_json::from_reader(BufReader::new(it)))
        .transpose()?)
}
