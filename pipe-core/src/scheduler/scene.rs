//! What the model plays: cgroups, their settings, and the loads in them. Times are in seconds.

use std::rc::Rc;
use std::time::Duration;

use crate::model::scheduling::{Cpus, Settings};

pub type GroupIndex = usize;
pub type LoadIndex = usize;

/// The load of the row that a scene is about.
pub const TARGET: LoadIndex = 0;

/// Times closer than this are the same instant.
pub const INSTANT: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq)]
pub struct Scene {
    /// The root first, and each parent before its children.
    pub groups: Vec<Group>,
    pub loads: Vec<Load>,
    /// The weight of one thread, and of a new cgroup: 1,024 on cgroup v1 and 100 on v2.
    pub default_weight: u32,
    pub length: f64,
    pub sharing: Sharing,
    /// Whether a timer ends each turn, as with the scheduler's feature `HRTICK`. Otherwise the turn
    /// of a thread that only computes lasts until the next tick.
    pub times_turns: bool,
    /// Decides where threads start, when other groups' periods begin, and all else that is left to chance.
    pub luck: u64,
}

/// How a play shares the CPUs among threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Each thread is on one CPU, and takes turns there. On a few CPUs, that decides who waits.
    ByTurns,
    /// Threads spread evenly and all run at once, only slower. That is much quicker to play, and
    /// on many CPUs it comes to the same.
    Evenly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub path: String,
    pub parent: Option<GroupIndex>,
    pub settings: Settings,
    /// The Kubernetes request behind its weight, in cores, where it is a pod's container.
    pub request: Option<f64>,
}

/// The threads of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub group: GroupIndex,
    pub cpus: Cpus,
    pub is_real_time: bool,
    pub demand: Demand,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Demand {
    /// This many threads are always runnable.
    Constant { threads: f64 },
    /// Each thread works, sleeps and begins again, so it does less when it is held up.
    Paced {
        threads: u32,
        work: f64,
        sleep: f64,
        /// Whether they all wake at the same instant.
        in_step: bool,
    },
    /// Jobs arrive whatever happens, and queue for a free thread. In order of arrival.
    Jobs { threads: u32, jobs: Rc<[Job]> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub arrives: f64,
    pub work: f64,
}

impl Demand {
    pub const NONE: Self = Self::Constant { threads: 0.0 };

    pub fn threads(&self) -> f64 {
        match *self {
            Self::Constant { threads } => threads,
            Self::Paced { threads, .. } | Self::Jobs { threads, .. } => threads.into(),
        }
    }

    /// About how many jobs a play of this length has.
    pub fn jobs_in(&self, length: f64) -> f64 {
        match self {
            Self::Constant { .. } => 0.0,
            Self::Paced {
                threads,
                work,
                sleep,
                ..
            } => f64::from(*threads) * length / (work + sleep),
            Self::Jobs { jobs, .. } => jobs.len() as f64,
        }
    }

    /// Makes it begin so much later in its jobs.
    pub fn skip(&mut self, seconds: f64) {
        if let Self::Jobs { jobs, .. } = self {
            let later = jobs.iter().filter(|job| job.arrives >= seconds);
            *jobs = (later.map(|&Job { arrives, work }| Job {
                arrives: arrives - seconds,
                work,
            }))
            .collect();
        }
    }

    pub fn set_threads(&mut self, count: u32) {
        match self {
            Self::Constant { threads } => *threads = count.into(),
            Self::Paced { threads, .. } | Self::Jobs { threads, .. } => *threads = count,
        }
    }
}

impl Scene {
    pub const ROOT: GroupIndex = 0;

    pub fn new(default_weight: u32, length: f64) -> Self {
        let mut scene = Self {
            groups: Vec::new(),
            loads: Vec::new(),
            default_weight,
            length,
            sharing: Sharing::Evenly,
            times_turns: false,
            luck: 0,
        };
        scene.add_group("/", None, scene.default_settings());
        scene
    }

    pub fn default_settings(&self) -> Settings {
        Settings {
            quota: None,
            period: Duration::from_millis(100),
            burst: None,
            weight: self.default_weight,
            idle: None,
        }
    }

    pub fn add_group(
        &mut self,
        path: &str,
        parent: Option<GroupIndex>,
        settings: Settings,
    ) -> GroupIndex {
        self.groups.push(Group {
            path: path.to_owned(),
            parent,
            settings,
            request: None,
        });
        self.groups.len() - 1
    }

    pub fn cpus(&self) -> Cpus {
        self.loads.iter().flat_map(|it| &it.cpus).copied().collect()
    }

    pub fn threads(&self) -> f64 {
        self.loads.iter().map(|it| it.demand.threads().ceil()).sum()
    }

    pub fn is_idle(&self, load: LoadIndex) -> bool {
        let mut groups = self.lineage(self.loads[load].group);
        groups.any(|it| self.groups[it].settings.idle == Some(true))
    }

    pub fn find(&self, path: &str) -> Option<GroupIndex> {
        self.groups.iter().position(|group| group.path == path)
    }

    /// A group and its ancestors, nearest first.
    pub fn lineage(&self, group: GroupIndex) -> impl Iterator<Item = GroupIndex> {
        std::iter::successors(Some(group), |&group| self.groups[group].parent)
    }

    pub fn contains(&self, group: GroupIndex, load: LoadIndex) -> bool {
        self.lineage(self.loads[load].group).any(|it| it == group)
    }

    /// The groups whose quotas can stop a load, nearest first.
    pub fn quotas_over(&self, load: LoadIndex) -> Vec<GroupIndex> {
        let load = &self.loads[load];
        let has_quota = |&group: &GroupIndex| self.groups[group].settings.quota.is_some();
        let groups = self.lineage(load.group).filter(has_quota);
        groups.filter(|_| !load.is_real_time).collect()
    }

    /// The group that competes with `rival` for `load`: the highest that holds only the latter.
    /// Weights count among siblings alone, so no other weight matters between the two. `None` if
    /// the load's threads sit in the group where the paths part.
    pub fn side_of(&self, load: LoadIndex, rival: LoadIndex) -> Option<GroupIndex> {
        let lineage = self.lineage(self.loads[load].group);
        (lineage.take_while(|&group| !self.contains(group, rival))).last()
    }

    /// An idle group has the kernel's weight of 3, where a thread has 1,024.
    pub fn weight_of(&self, group: GroupIndex) -> f64 {
        let settings = &self.groups[group].settings;
        match settings.idle {
            Some(true) => f64::from(self.default_weight) * 3.0 / 1024.0,
            _ => settings.weight.max(1).into(),
        }
    }
}
