//! A tree of cgroups with loads at its leaves, made up from a seed.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use pipe_tests::{Cgroup, Load, Plan};

use crate::stage::{Stage, ms};

const DEEPEST: usize = 4;

/// Parents come before their children.
pub struct Scene {
    pub groups: Vec<Group>,
}

#[derive(Default)]
pub struct Group {
    /// Below the stage, as in `a/b`.
    pub path: String,
    pub quota: Option<Quota>,
    pub weight: Option<u32>,
    pub cpu: Option<usize>,
    pub work: Option<Work>,
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub cores: f64,
    pub period: Duration,
    /// As a share of the quota.
    pub burst: f64,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub shape: Shape,
    pub threads: usize,
    /// What each thread would use with a CPU to itself.
    pub cores: f64,
    /// The CPU time of one turn, burst or request.
    pub piece: Duration,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Spin,
    DutyCycle,
    Bursty,
    Service,
}

impl Scene {
    pub fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        // A calm scene is meant to be healthy. The kernel's counters decide whether it is.
        let calm = random.f64() < 0.2;
        let mut scene = Self { groups: Vec::new() };
        for leaf in 0..random.usize(if calm { 1..=2 } else { 2..=4 }) {
            let group = scene.grow_leaf(random);
            group.work = Some(Work::random(random, calm));
            group.cpu = calm.then_some(leaf);
        }
        for index in 0..scene.groups.len() {
            scene.choose_settings(index, random, calm);
        }
        scene
    }

    /// Adds a branch to the stage or to a cgroup that has children, and returns its end.
    fn grow_leaf(&mut self, random: &mut Rng) -> &mut Group {
        let inner = self.groups.iter().filter(|group| group.work.is_none());
        let mut forks: Vec<_> = inner.map(|group| format!("{}/", group.path)).collect();
        forks.push(String::new());
        let mut prefix = random.choice(forks).expect("the stage is always there");
        for _ in 0..random.usize(1..=DEEPEST - prefix.matches('/').count()) {
            let path = format!("{prefix}{}", char::from(b'a' + self.groups.len() as u8));
            prefix = format!("{path}/");
            self.groups.push(Group {
                path,
                ..Group::default()
            });
        }
        self.groups.last_mut().expect("a branch has an end")
    }

    fn choose_settings(&mut self, index: usize, random: &mut Rng, calm: bool) {
        let group = &self.groups[index];
        let above = || self.groups.iter().filter(|other| other.holds(group));
        // Cgroup v1 refuses a limit above an ancestor's.
        let ceiling = above().filter_map(|it| it.quota).map(|it| it.cores);
        let ceiling = ceiling.fold(f64::INFINITY, f64::min);
        let is_pinned = above().any(|it| it.cpu.is_some());
        let demand: f64 = self.work_in(group).map(Work::demand).sum();
        let wanted = match calm {
            true => demand * between(random, 4.0, 8.0) + 0.3,
            false => demand.min(2.0) * between(random, 0.3, 1.2),
        };
        let quota = Quota {
            cores: ((wanted * 20.0).ceil() / 20.0).min(ceiling),
            period: ms(pick(random, [20, 50, 100, 100, 100, 200])),
            burst: pick(random, [0.0, 0.0, 0.0, 0.0, 0.5, 1.0]),
        };

        let group = &mut self.groups[index];
        let chance = if group.work.is_some() { 0.5 } else { 0.15 };
        group.quota = (random.f64() < chance).then_some(quota);
        group.weight = (random.f64() < 0.35).then(|| pick(random, [10, 25, 50, 200, 400, 1000]));
        if !calm && !is_pinned && random.f64() < chance {
            group.cpu = Some(pick(random, [0, 1, 1]));
        }
    }

    /// The loads in a cgroup and below it.
    pub fn work_in(&self, group: &Group) -> impl Iterator<Item = Work> {
        let inside = self.groups.iter().filter(|other| group.holds(other));
        inside.filter_map(|other| other.work)
    }

    /// Returns a cgroup for each group.
    pub fn build(&self, stage: &mut Stage) -> Vec<Cgroup> {
        let mut cgroups = Vec::<Cgroup>::new();
        for (index, group) in self.groups.iter().enumerate() {
            let parent = self.groups[..index].iter().rposition(|it| it.holds(group));
            let name = group.path.rsplit('/').next().unwrap_or_default();
            let mut cgroup = parent.map_or(&stage.root, |at| &cgroups[at]).child(name);
            if let Some(Quota {
                cores,
                period,
                burst,
            }) = group.quota
            {
                let quota =
                    Duration::from_micros((period.as_micros() as f64 * cores).round() as u64);
                cgroup = cgroup
                    .with_quota(quota, period)
                    .with_burst(quota.mul_f64(burst));
            }
            if let Some(weight) = group.weight {
                cgroup = cgroup.with_weight(weight);
            }
            if let Some(cpu) = group.cpu {
                stage.confine(&cgroup, &[cpu]);
            }
            if let Some(work) = group.work {
                stage.add(&cgroup, work.plan());
            }
            cgroups.push(cgroup);
        }
        cgroups
    }
}

impl Group {
    /// Whether `other` is this group or lies below it. No name is the start of another.
    fn holds(&self, other: &Self) -> bool {
        other.path.starts_with(&self.path)
    }
}

impl Work {
    fn random(random: &mut Rng, calm: bool) -> Self {
        use Shape::{Bursty, DutyCycle, Service, Spin};
        let shape = pick(random, [Spin, DutyCycle, Bursty, Service]);
        let cores = between(random, 0.1, if calm { 0.25 } else { 0.55 });
        let piece = match shape {
            Spin => 0,
            DutyCycle => pick(random, [1, 3, 10, 30]),
            Bursty => pick(random, [5, 10, 20, 40]),
            Service => pick(random, [1, 2, 4]),
        };
        Self {
            shape,
            threads: if calm {
                1
            } else {
                pick(random, [1, 1, 1, 1, 2, 2, 3])
            },
            cores: if shape == Spin { 1.0 } else { cores },
            piece: ms(piece),
            seed: random.u64(..),
        }
    }

    fn demand(self) -> f64 {
        self.cores * self.threads as f64
    }

    fn plan(self) -> Plan {
        let Self { piece, seed, .. } = self;
        let cycle = piece.div_f64(self.cores);
        let plan = match self.shape {
            Shape::Spin => Load::spin(1),
            Shape::DutyCycle => Load::duty_cycle(piece, cycle - piece),
            Shape::Bursty => Load::bursty(seed, piece, cycle),
            Shape::Service => Load::service(seed, piece, piece.div_f64(self.demand())),
        };
        plan.threads(self.threads)
    }
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// As in `a(limit 0.40/100ms) a/b(weight 50, cpu1, 2×Service 0.31 in 2ms)`.
impl fmt::Display for Scene {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let describe = |group: &Group| {
            let burst = group.quota.filter(|it| it.burst > 0.0);
            let facts = [
                (group.quota).map(|it| format!("limit {:.2}/{:?}", it.cores, it.period)),
                burst.map(|it| format!("burst {:.0?}", it.period.mul_f64(it.cores * it.burst))),
                group.weight.map(|weight| format!("weight {weight}")),
                group.cpu.map(|cpu| format!("cpu{cpu}")),
                group.work.map(|it| match it.shape {
                    Shape::Spin => format!("{}×Spin", it.threads),
                    shape => format!("{}×{shape:?} {:.2} in {:?}", it.threads, it.cores, it.piece),
                }),
            ];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            (!facts.is_empty()).then(|| format!("{}({})", group.path, facts.join(", ")))
        };
        let groups: Vec<_> = self.groups.iter().filter_map(describe).collect();
        formatter.write_str(&groups.join(" "))
    }
}
