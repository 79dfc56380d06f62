//! The payloads that hold names. Reordering a field or a variant here changes the format.

use serde::{Deserialize, Serialize};

use super::columns::Column::{General, Ids};
use super::columns::{self, Sink, Source};
use crate::model::focus::{Focus, Subject};
use crate::model::identity::{self, CgroupId, Description, Owner, Qos};
use crate::model::node::{HookMode, Node};

#[derive(Serialize, Deserialize)]
struct NodeV1<'a> {
    name: &'a str,
    kernel: &'a str,
    hooks: HooksV1,
    cgroup_version: u8,
    cpus: u32,
    agent_version: &'a str,
}

#[derive(Serialize, Deserialize)]
enum HooksV1 {
    Fentry,
    Kprobe,
    Tracepoint,
}

#[derive(Serialize, Deserialize)]
struct DescriptionV1<'a> {
    path: &'a str,
    owner: OwnerV1<'a>,
    /// Quota and period in nanoseconds, and the path that carries them.
    limit: Option<(u64, u64, &'a str)>,
}

#[derive(Serialize, Deserialize)]
enum OwnerV1<'a> {
    Host,
    Standalone {
        root: &'a str,
        runtime: &'a str,
        container_id: &'a str,
        process: Option<&'a str>,
    },
    Pod {
        root: &'a str,
        uid: &'a str,
        qos: QosV1,
        container_id: Option<&'a str>,
        name: Option<PodNameV1<'a>>,
        request_millicores: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
enum QosV1 {
    Guaranteed,
    Burstable,
    BestEffort,
}

#[derive(Serialize, Deserialize)]
struct PodNameV1<'a> {
    namespace: &'a str,
    pod: &'a str,
    container: Option<&'a str>,
    /// Kind and name.
    workload: Option<(&'a str, &'a str)>,
}

#[derive(Serialize, Deserialize)]
enum SubjectV1<'a> {
    Pod(&'a str, &'a str),
    Workload(&'a str, &'a str, &'a str),
}

pub fn put_node(out: &mut Sink, node: &Node) {
    let node = NodeV1 {
        name: &node.name,
        kernel: &node.kernel,
        hooks: match node.hooks {
            HookMode::Fentry => HooksV1::Fentry,
            HookMode::Kprobe => HooksV1::Kprobe,
            HookMode::Tracepoint => HooksV1::Tracepoint,
        },
        cgroup_version: node.cgroup_version,
        cpus: node.cpus,
        agent_version: &node.agent_version,
    };
    out.put(General, node);
}

pub fn take_node(input: &mut Source) -> Option<Node> {
    let node: NodeV1 = input.take(General)?;
    let longest = [node.name, node.kernel, node.agent_version].map(str::len);
    longest.iter().all(|&bytes| bytes <= 1024).then(|| Node {
        name: node.name.into(),
        kernel: node.kernel.into(),
        hooks: match node.hooks {
            HooksV1::Fentry => HookMode::Fentry,
            HooksV1::Kprobe => HookMode::Kprobe,
            HooksV1::Tracepoint => HookMode::Tracepoint,
        },
        cgroup_version: node.cgroup_version,
        cpus: node.cpus,
        agent_version: node.agent_version.into(),
    })
}

pub fn put_description(out: &mut Sink, id: CgroupId, description: &Description) {
    let description = DescriptionV1 {
        path: &description.path,
        owner: OwnerV1::from(&description.owner),
        limit: description.limit.as_ref().map(|limit| {
            let [quota, period] = [limit.quota, limit.period].map(columns::nanoseconds);
            (quota, period, &*limit.set_on)
        }),
    };
    out.put(Ids, id.0);
    out.put(General, description);
}

pub fn take_description(input: &mut Source) -> Option<(CgroupId, Description)> {
    let id = CgroupId(input.take(Ids)?);
    let DescriptionV1 { path, owner, limit } = input.take(General)?;
    let limit = match limit {
        None => None,
        Some((0, _, _) | (_, 0, _)) => return None,
        Some((quota, period, set_on)) => Some(identity::Limit {
            quota: columns::duration(quota)?,
            period: columns::duration(period)?,
            set_on: set_on.into(),
        }),
    };
    let (path, owner) = (path.into(), owner.into());
    Some((id, Description { path, owner, limit }))
}

/// The names of the containers outside Kubernetes among these. They come last in their frame, where
/// a reader that predates them does not look, and are left out if there are none.
pub fn put_container_names<'a>(out: &mut Sink, described: impl Iterator<Item = &'a Description>) {
    let names = described
        .enumerate()
        .filter_map(|(at, it)| match &it.owner {
            Owner::Standalone(container) => Some((at, container.name.as_ref()?)),
            _ => None,
        });
    let names = Vec::from_iter(names);
    if !names.is_empty() {
        out.list(names.iter(), |out, name| out.put(General, name));
    }
}

pub fn take_container_names(
    input: &mut Source,
    described: &mut [(CgroupId, Description)],
) -> Option<()> {
    if input.has_more(General) {
        for (at, name) in input.list(|input| input.take::<(usize, String)>(General))? {
            if let Owner::Standalone(container) = &mut described.get_mut(at)?.1.owner {
                container.name = Some(name);
            }
        }
    }
    Some(())
}

impl<'a> From<&'a Owner> for OwnerV1<'a> {
    fn from(owner: &'a Owner) -> Self {
        match owner {
            Owner::Host => Self::Host,
            Owner::Standalone(container) => Self::Standalone {
                root: &container.root,
                runtime: &container.runtime,
                container_id: &container.container_id,
                process: container.process.as_deref(),
            },
            Owner::Pod(pod) => Self::Pod {
                root: &pod.root,
                uid: &pod.uid,
                qos: match pod.qos {
                    Qos::Guaranteed => QosV1::Guaranteed,
                    Qos::Burstable => QosV1::Burstable,
                    Qos::BestEffort => QosV1::BestEffort,
                },
                container_id: pod.container_id.as_deref(),
                name: pod.name.as_ref().map(|name| PodNameV1 {
                    namespace: &name.namespace,
                    pod: &name.pod,
                    container: name.container.as_deref(),
                    workload: name.workload.as_ref().map(|w| (&*w.kind, &*w.name)),
                }),
                request_millicores: pod.request_millicores,
            },
        }
    }
}

impl From<OwnerV1<'_>> for Owner {
    fn from(owner: OwnerV1) -> Self {
        match owner {
            OwnerV1::Host => Self::Host,
            OwnerV1::Standalone {
                root,
                runtime,
                container_id,
                process,
            } => Self::Standalone(identity::Standalone {
                root: root.into(),
                runtime: runtime.into(),
                container_id: container_id.into(),
                name: None,
                process: process.map(Into::into),
            }),
            OwnerV1::Pod {
                root,
                uid,
                qos,
                container_id,
                name,
                request_millicores,
            } => Self::Pod(Box::new(identity::Pod {
                root: root.into(),
                uid: uid.into(),
                qos: match qos {
                    QosV1::Guaranteed => Qos::Guaranteed,
                    QosV1::Burstable => Qos::Burstable,
                    QosV1::BestEffort => Qos::BestEffort,
                },
                container_id: container_id.map(Into::into),
                name: name.map(|name| identity::PodName {
                    namespace: name.namespace.into(),
                    pod: name.pod.into(),
                    container: name.container.map(Into::into),
                    workload: name.workload.map(|(kind, name)| identity::Workload {
                        name: name.into(),
                        kind: kind.into(),
                    }),
                }),
                request_millicores,
            })),
        }
    }
}

pub fn put_focus(out: &mut Sink, focus: &Focus) {
    out.put(General, &focus.title);
    out.list(focus.any_of.iter(), |out, subject| {
        let subject = match subject {
            Subject::Pod { namespace, name } => SubjectV1::Pod(namespace, name),
            Subject::Workload {
                namespace,
                kind,
                name,
            } => SubjectV1::Workload(namespace, kind, name),
        };
        out.put(General, subject);
    });
}

pub fn take_focus(input: &mut Source) -> Option<Focus> {
    Some(Focus {
        title: input.take(General)?,
        any_of: input.list(|input| {
            Some(match input.take(General)? {
                SubjectV1::Pod(namespace, name) => Subject::Pod {
                    namespace: namespace.into(),
                    name: name.into(),
                },
                SubjectV1::Workload(namespace, kind, name) => Subject::Workload {
                    namespace: namespace.into(),
                    kind: kind.into(),
                    name: name.into(),
                },
            })
        })?,
    })
}
