//! A scene that is being changed, by the rules of the kernel and of Kubernetes.

use std::sync::Arc;
use std::time::Duration;

use crate::model::action::{Change, Edit, Editor, NewLimit, SetBy, is_kubelets};
use crate::model::container::Container;
use crate::model::excerpt::lineage;
use crate::model::identity::Qos;
use crate::model::weight::Weights;
use crate::scheduler::{GroupIndex, LoadIndex, Model, Scene, TARGET};

/// The least that the kernel takes.
const MIN_QUOTA: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Draft<'a> {
    pub model: &'a Model<'a>,
    pub scene: Scene,
    /// Of what a guessed demand needs, the share that its limits are to allow.
    pub share_of_guess: f64,
    /// The edits that are no setting of the CPU controller.
    others: Vec<Edit>,
}

impl<'a> Draft<'a> {
    pub fn new(model: &'a Model<'a>) -> Self {
        Self {
            model,
            scene: model.scene.clone(),
            share_of_guess: 1.0,
            others: Vec::new(),
        }
    }

    pub fn weights(&self) -> Weights {
        Weights::of(&self.model.node.node)
    }

    pub fn container(&self, load: LoadIndex) -> &'a Arc<Container> {
        &self.model.rows[load].row.container
    }

    pub fn limit(&self, group: GroupIndex) -> Option<f64> {
        self.scene.groups[group].settings.limit_cores()
    }

    /// For a pod's container, also does what follows: the pod's own limit is the sum of its
    /// containers', and a Guaranteed pod's request is its limit.
    pub fn set_limit(&mut self, group: GroupIndex, cores: f64) {
        let former = self.limit(group);
        self.set_quota(group, cores);
        let Some(qos) = self.class_of(group) else {
            return;
        };
        let pod = self.scene.groups[group].parent.unwrap_or(Scene::ROOT);
        if let Some((of_pod, former)) = self.limit(pod).zip(former) {
            self.set_quota(pod, (of_pod + cores - former).max(cores));
        }
        let request = self.scene.groups[group].request;
        if qos == Qos::Guaranteed || request > Some(cores) {
            self.move_weights(group, cores);
        }
    }

    /// A request may not exceed the limit, nor reach it unless the pod is Guaranteed already.
    pub fn set_request(&mut self, group: GroupIndex, cores: f64) {
        self.move_weights(group, cores);
        match (self.limit(group), self.class_of(group)) {
            (Some(_), Some(Qos::Guaranteed)) => self.set_limit(group, cores),
            (Some(limit), Some(_)) if limit <= cores => {
                self.set_limit(group, round_up(cores * 1.1))
            }
            _ => {}
        }
    }

    pub fn set_weight(&mut self, group: GroupIndex, weight: f64) {
        self.scene.groups[group].settings.weight = self.weights().nearest(weight);
    }

    /// The groups whose weight or `cpu.idle` was changed, other than through a request.
    pub fn reprioritized(&self) -> Vec<GroupIndex> {
        let priority = |scene: &Scene, group: GroupIndex| {
            let settings = scene.groups[group].settings;
            (settings.weight, settings.idle)
        };
        let changed = (0..self.scene.groups.len())
            .filter(|&it| priority(&self.scene, it) != priority(&self.model.scene, it));
        changed.filter(|&it| !self.follows_a_request(it)).collect()
    }

    /// Whether the kubelet gives this group a new weight, for a request that was changed.
    pub fn follows_a_request(&self, group: GroupIndex) -> bool {
        let (is, was) = (&self.scene.groups, &self.model.scene.groups);
        let mut changed = (0..is.len()).filter(|&it| is[it].request != was[it].request);
        changed.any(|it| self.weighted_by_request(it).contains(&group))
    }

    pub fn restore_priority(&mut self, group: GroupIndex) {
        let (is, was) = (
            &mut self.scene.groups[group].settings,
            self.model.scene.groups[group].settings,
        );
        (is.weight, is.idle) = (was.weight, was.idle);
    }

    /// Whether all its edits are writes to cgroup files.
    pub fn has_writes(&self) -> bool {
        self.edits().iter().all(Edit::is_cgroup_write)
    }

    /// Whether the owners of its cgroups have a setting for each of its edits.
    pub fn has_command(&self) -> bool {
        self.edits().iter().all(Edit::has_command)
    }

    /// A command on a workload reaches each of its replicas, rivals among them.
    pub fn reach_replicas(&mut self) {
        let is_command = |it: &Edit| !it.follows && it.editor() == Editor::Kubernetes;
        for edit in self.edits().into_iter().filter(is_command) {
            for group in self.model.replicas_of(&edit.subject) {
                match edit.change {
                    Change::Limit(limit) => self.set_limit(group, limit.cores()),
                    Change::Weight {
                        request: Some((_, to)),
                        ..
                    } => self.move_weights(group, to),
                    _ => {}
                }
            }
        }
    }

    /// Cgroup v1 refuses a limit that is higher than an ancestor's.
    pub fn make_room_for_limits(&mut self) {
        if self.model.node.node.cgroup_version != 1 {
            return;
        }
        for group in (0..self.scene.groups.len()).rev() {
            let Some(limit) = self.limit(group) else {
                continue;
            };
            let ancestors: Vec<_> = self.scene.lineage(group).skip(1).collect();
            for ancestor in ancestors {
                if self.limit(ancestor).is_some_and(|it| it < limit - 1e-9) {
                    self.set_quota(ancestor, limit);
                }
            }
        }
    }

    /// Notes an edit that the caller has made to the scene's loads.
    pub fn note(&mut self, load: LoadIndex, cgroup: Option<&str>, change: Change) {
        let subject = self.container(load).clone();
        self.others.push(Edit {
            cgroup: cgroup.unwrap_or(&subject.cgroup).to_owned(),
            subject,
            change,
            follows: false,
            set_by: None,
        });
    }

    /// What sets it apart from the run. On cgroup v1 no limit may exceed its parent's, so parents
    /// come before their children, unless a limit is lowered.
    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = self.others.clone();
        for (at, group) in self.scene.groups.iter().enumerate() {
            let former = &self.model.scene.groups[at];
            let (from, to) = (former.settings, group.settings);
            let changes = [
                (to.quota.filter(|_| to.quota != from.quota)).map(|quota| {
                    Change::Limit(NewLimit {
                        from: from.limit_cores(),
                        quota,
                        period: to.period,
                    })
                }),
                to.burst
                    .filter(|_| to.burst != from.burst)
                    .map(Change::Burst),
                (to.weight != from.weight || group.request != former.request).then(|| {
                    Change::Weight {
                        from: from.weight,
                        to: to.weight,
                        request: former.request.zip(group.request).filter(|it| it.0 != it.1),
                    }
                }),
                (to.idle != from.idle).then_some(Change::Idle),
            ];
            edits.extend(changes.into_iter().flatten().map(|change| {
                let subject = self.container(self.first_row_in(at));
                let others = self.model.node.rows.iter().map(|it| &*it.container);
                Edit {
                    subject: subject.clone(),
                    cgroup: group.path.clone(),
                    change,
                    follows: false,
                    set_by: SetBy::of(subject, others),
                }
            }));
        }
        let is_lowered = |edit: &mut Edit| match edit.change {
            Change::Limit(limit) => limit.from > Some(limit.cores()),
            _ => false,
        };
        let lowered: Vec<_> = edits.extract_if(.., is_lowered).collect();
        edits.splice(..0, lowered.into_iter().rev());
        for at in 0..edits.len() {
            edits[at].follows = edits.iter().any(|other| edits[at].is_implied_by(other))
                || edits[..at].iter().any(|other| edits[at].repeats(other));
        }
        edits
    }

    fn first_row_in(&self, group: GroupIndex) -> LoadIndex {
        let rows = || 0..self.model.rows.len();
        let own = rows().find(|&load| self.scene.loads[load].group == group);
        (own.or_else(|| rows().find(|&load| self.scene.contains(group, load)))).unwrap_or(TARGET)
    }

    /// `None` unless the group is a pod's container.
    pub fn class_of(&self, group: GroupIndex) -> Option<Qos> {
        let container = self.container(self.first_row_in(group));
        let pod = container.pod().filter(|pod| pod.container_id.is_some())?;
        (container.cgroup == self.scene.groups[group].path).then_some(pod.qos)
    }

    /// The groups whose weights a container's request is part of: its own, its pod's and, for a
    /// Burstable pod, its class's.
    pub fn weighted_by_request(&self, group: GroupIndex) -> Vec<GroupIndex> {
        let levels = match self.class_of(group) {
            Some(Qos::Burstable) => 3,
            Some(Qos::Guaranteed) => 2,
            Some(Qos::BestEffort) | None => 0,
        };
        let is_below_kubepods = |&it: &GroupIndex| {
            lineage(&self.scene.groups[it].path)
                .skip(1)
                .any(is_kubelets)
        };
        let groups = self.scene.lineage(group).take(levels);
        groups.filter(is_below_kubepods).collect()
    }

    fn move_weights(&mut self, group: GroupIndex, request: f64) {
        let weights = self.weights();
        if let Some(former) = self.scene.groups[group].request {
            for level in self.weighted_by_request(group) {
                let weight = &mut self.scene.groups[level].settings.weight;
                let more = (request - former) * weights.per_core();
                *weight = weights.nearest(f64::from(*weight) + more);
            }
            self.scene.groups[group].request = Some(request);
        } else {
            self.scene.groups[group].settings.weight = weights.for_request(request);
        }
    }

    fn set_quota(&mut self, group: GroupIndex, cores: f64) {
        let settings = &mut self.scene.groups[group].settings;
        let micros = (cores * settings.period.as_micros() as f64 - 1e-3).ceil();
        settings.quota = Some(Duration::from_micros(micros as u64).max(MIN_QUOTA));
    }
}

/// To a figure that a person would write.
pub fn round_up(cores: f64) -> f64 {
    let hundredths = match cores {
        ..0.3 => 1.0,
        ..2.2 => 5.0,
        ..5.0 => 10.0,
        ..20.0 => 50.0,
        _ => 100.0,
    };
    (cores * 100.0 / hundredths - 1e-6).ceil().max(1.0) * hundredths / 100.0
}
