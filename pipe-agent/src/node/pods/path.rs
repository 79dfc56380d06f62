//! What a cgroup's path says about its owner, under any runtime and either cgroup driver.

use pipe_core::model::identity::Qos;

/// `root` is the start of the path, down to the container or, outside any, to the pod.
#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    Host,
    Standalone {
        root: &'a str,
        runtime: &'a str,
        container_id: &'a str,
    },
    Pod(InPod<'a>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct InPod<'a> {
    pub root: &'a str,
    pub uid: String,
    pub qos: Qos,
    pub container_id: Option<&'a str>,
}

/// A pod wins over a container around it, which is a node of kind or minikube. Otherwise the
/// outermost wins: whatever a container nests in itself is its own.
pub fn place(path: &str) -> Place<'_> {
    let ends = path.match_indices('/').skip(1).map(|(end, _)| end);
    let lineage = ends.chain([path.len()]).map(|end| &path[..end]);
    pod_in(lineage.clone())
        .map(Place::Pod)
        .or_else(|| lineage.filter_map(standalone).next())
        .unwrap_or(Place::Host)
}

fn pod_in<'a>(mut lineage: impl Iterator<Item = &'a str>) -> Option<InPod<'a>> {
    let (pod_root, (uid, qos)) = lineage.find_map(|root| Some((root, pod(root)?)))?;
    // When the runtime's driver is not the kubelet's, one name holds both: `SLICE:RUNTIME:ID`.
    let container = [
        Some(pod_root).filter(|root| name(root).contains(':')),
        lineage.next(),
    ]
    .into_iter()
    .flatten()
    .find_map(|root| Some((root, container(name(root))?.1)));
    Some(InPod {
        root: container.map_or(pod_root, |(root, _)| root),
        uid,
        qos,
        container_id: container.map(|(_, id)| id),
    })
}

/// Reads `kubepods[/QOS]/podUID`, or systemd's spelling of it, `kubepods[-QOS]-podUID.slice`.
fn pod(path: &str) -> Option<(String, Qos)> {
    let slice = name(path).split(':').next()?.strip_suffix(".slice");
    let mut levels = match slice {
        Some(slice) => slice.rsplit('-'),
        None => path.rsplit('/'),
    };
    let uid = levels.next()?.strip_prefix("pod")?;
    let qos = match (levels.next()?, levels.next()) {
        ("kubepods", _) => Qos::Guaranteed,
        ("burstable", Some("kubepods")) => Qos::Burstable,
        ("besteffort", Some("kubepods")) => Qos::BestEffort,
        _ => return None,
    };
    (!uid.is_empty()).then(|| (uid.replace('_', "-"), qos))
}

fn standalone(root: &str) -> Option<Place<'_>> {
    let (parent, own_name) = root.rsplit_once('/')?;
    let (prefix, container_id) = container(own_name)?;
    let runtime = match (prefix, name(parent)) {
        // Kata's helper threads, and a pod of Podman's.
        ("", "kata_overhead" | "libpod_parent") => return None,
        ("", "docker") => "docker",
        ("", "default" | "k8s.io" | "moby") | ("cri-containerd", _) => "containerd",
        ("", _) => "container",
        ("libpod" | "libpod-payload", _) => "podman",
        ("crio", _) => "cri-o",
        (runtime, _) => runtime,
    };
    Some(Place::Standalone {
        root,
        runtime,
        container_id,
    })
}

/// Reads `ID`, `RUNTIME-ID[.scope]` or `SLICE:RUNTIME:ID`. A container's monitor is no container.
fn container(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    let runtime = prefix.rsplit(':').next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && !runtime.ends_with("conmon")).then_some((runtime, id))
}

fn name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Kind, QoS class, pod UID and container id, as the table spells them.
    fn columns(path: &str) -> String {
        match place(path) {
            Place::Host => "other\t-\t-\t-".to_owned(),
            Place::Standalone { container_id, .. } => format!("standalone\t-\t-\t{container_id}"),
            Place::Pod(pod) => {
                let kind = pod.container_id.map_or("pod", |_| "container");
                let qos = format!("{:?}", pod.qos).to_lowercase();
                let id = pod.container_id.unwrap_or("-");
                format!("{kind}\t{qos}\t{}\t{id}", pod.uid)
            }
        }
    }

    #[test]
    fn reads_every_layout_seen_in_the_field() {
        let table = include_str!("layouts.tsv");
        for row in table.lines().skip(1) {
            let cells: Vec<_> = row.split('\t').collect();
            assert_eq!(columns(cells[0]), cells[1..5].join("\t"), "{}", cells[5]);
        }
    }

    #[test]
    fn tells_the_runtime_outside_kubernetes() {
        let id = "c0".repeat(32);
        for (layout, expected) in [
            ("/docker/ID", Some("docker")),
            ("/system.slice/system.slice:docker:ID", Some("docker")),
            (
                "/ecstasks.slice/ecstasks-7.slice/docker-ID.scope",
                Some("docker"),
            ),
            ("/ecs/7/ID", Some("container")),
            ("/default/ID", Some("containerd")),
            ("/libpod_parent/ID/libpod-ID", Some("podman")),
            (
                "/system.slice/web.service/libpod-payload-ID",
                Some("podman"),
            ),
            ("/libpod_parent/ID", None),
            ("/machine.slice/machine-libpod_pod_ID.slice", None),
            ("/system.slice/var-lib-docker-ID.mount", None),
            ("/system.slice/ID.service", None),
        ] {
            let path = layout.replace("ID", &id);
            let runtime = match place(&path) {
                Place::Standalone { root, runtime, .. } if root == path => Some(runtime),
                _ => None,
            };
            assert_eq!(runtime, expected, "{layout}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_root_driver_runtime_and_nesting_combine(
            above in select(vec!["", "/kubelet", "/docker/OTHER", "/a.slice/libpod-OTHER.scope/x"]),
            pod in select(vec![
                "/kubepods/QOS/podUID/",
                "/kubepods.slice/kubepods-QOS.slice/kubepods-QOS-podU_ID.slice/",
                "/k.slice/k-kubepods.slice/k-kubepods-QOS.slice/k-kubepods-QOS-podU_ID.slice/",
                "/system.slice/k3s.service/kubepods-QOS-podU_ID.slice:",
            ]),
            qos in select(vec!["guaranteed", "burstable", "besteffort"]),
            uid in "[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            runtime in select(vec!["", "crio-", "docker-", "cri-containerd-", "cri-containerd:"]),
            id in "[0-9a-f]{64}",
            suffix in select(vec!["", ".scope"]),
            below in select(vec!["", "/container", "/docker/OTHER", "/kubepods/pod1/OTHER"]),
        ) {
            let pod = match qos {
                "guaranteed" => pod.replace("/QOS", "").replace("-QOS", ""),
                _ => pod.replace("QOS", qos),
            };
            let pod = pod.replace("UID", &uid).replace("U_ID", &uid.replace('-', "_"));
            let other = "e".repeat(64);
            let root = format!("{above}{pod}{runtime}{id}{suffix}").replace("OTHER", &other);
            let path = format!("{root}{below}").replace("OTHER", &other);
            prop_assert_eq!(columns(&path), format!("container\t{qos}\t{uid}\t{id}"));
            prop_assert!(matches!(place(&path), Place::Pod(pod) if pod.root == root));
        }

        #[test]
        fn odd_names_belong_to_the_host(path in "(/(pod|kubepods-|\\.slice|:|-|é|\\PC{0,9}){0,4}){0,4}") {
            prop_assume!(!path.contains("kubepods-pod"));
            prop_assert_eq!(place(&path), Place::Host);
        }
    }
}
