//! Cgroups come, run and go in any order, while readings are taken. Folders stand for the cgroups
//! and [`FakeKernel`] for the hooks; the indexes, the tracker and the activity are the real ones.

use std::fs;
use std::os::unix::fs::MetadataExt;

use futures::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::node::cgroup::Version;
use crate::node::kernel::fake::{FakeKernel, TaskGroup};

const CPUS: usize = 64;
const CSS_IDS: usize = 12;

#[derive(Clone, Debug)]
enum Step {
    Create {
        is_pod: bool,
    },
    Remove(Index),
    Wait {
        cpu: usize,
        victim: Index,
        holder: Index,
    },
    Race {
        cpu: usize,
        cgroup: Index,
    },
    /// The next third of a reading.
    Read,
    WalkIsDue,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => any::<bool>().prop_map(|is_pod| Step::Create { is_pod }),
        2 => any::<Index>().prop_map(Step::Remove),
        8 => (0..CPUS, any::<[Index; 2]>())
            .prop_map(|(cpu, [victim, holder])| Step::Wait { cpu, victim, holder }),
        2 => (1..CPUS, any::<Index>()).prop_map(|(cpu, cgroup)| Step::Race { cpu, cgroup }),
        8 => Just(Step::Read),
        1 => Just(Step::WalkIsDue),
    ];
    vec(step, 0..200)
}

fn parent_of(path: &str) -> &str {
    &path[..path.rfind('/').unwrap().max(1)]
}

/// Nanoseconds, by victim and holder.
type Waits = BTreeMap<(CgroupId, CgroupId), u64>;

struct Node {
    folder: TempDir,
    kernel: FakeKernel,
    tracker: CgroupTracker,
    live: Vec<TaskGroup>,
    /// Of every cgroup that ever was.
    paths: BTreeMap<CgroupId, String>,
    reading_step: usize,
    /// The truth, for the current generation and for the one that is being read.
    waits: Waits,
    retired_waits: Waits,
    /// What a reader of the samples knows.
    described: BTreeMap<CgroupId, Description>,
    /// Whether no limit is ever reached, so that nothing may count as `other`.
    has_room: bool,
}

impl Node {
    fn new(max_cgroups: u16, indexes: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let mount = folder.path().join("cgroup");
        fs::create_dir(&mount).unwrap();
        let version = Version::V2;
        let names = Names::start(folder.path(), None).now_or_never().unwrap();
        Self {
            kernel: FakeKernel::new(indexes, CSS_IDS),
            tracker: CgroupTracker::new(
                Hierarchy { mount, version },
                names.unwrap(),
                max_cgroups,
                None,
            ),
            folder,
            live: Vec::new(),
            paths: BTreeMap::new(),
            reading_step: 0,
            waits: Waits::new(),
            retired_waits: Waits::new(),
            described: BTreeMap::new(),
            has_room: max_cgroups >= 200,
        }
    }

    fn dir(&self, path: &str) -> PathBuf {
        self.folder.path().join(format!("cgroup{path}"))
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Create { is_pod } => self.create(is_pod),
            Step::Read => self.read(),
            Step::WalkIsDue => self.tracker.locator.make_walk_due(),
            _ if self.live.is_empty() => {}
            Step::Remove(cgroup) => self.remove(cgroup.index(self.live.len())),
            Step::Wait {
                cpu,
                victim,
                holder,
            } => {
                self.wait(cpu, *victim.get(&self.live), *holder.get(&self.live));
            }
            Step::Race { cpu, cgroup } => {
                let cgroup = *cgroup.get(&self.live);
                self.kernel.race([cpu - 1, cpu], cgroup);
                self.wait(cpu - 1, cgroup, cgroup);
                self.wait(cpu, cgroup, cgroup);
            }
        }
    }

    /// Like the kernel, it takes the lowest css id that is free.
    fn create(&mut self, is_pod: bool) {
        let is_free = |css_id: &usize| self.live.iter().all(|it| it.css_id != *css_id);
        let Some(css_id) = (0..CSS_IDS).find(is_free) else {
            return;
        };
        let serial = self.paths.len() as u32 + 1;
        let path = format!("/{}{serial}", if is_pod { "kubepods/pod" } else { "job" });
        fs::create_dir_all(self.dir(&path)).unwrap();
        let cgroup = CgroupId(self.dir(&path).metadata().unwrap().ino());
        let parent = CgroupId(self.dir(parent_of(&path)).metadata().unwrap().ino());
        self.paths.insert(cgroup, path);
        self.live.push(TaskGroup {
            cgroup,
            css_id,
            serial,
            parent,
        });
    }

    /// Moves the folder out of the mount. Deleting it would let another take its inode.
    fn remove(&mut self, at: usize) {
        let gone = self.live.remove(at);
        let grave = self.folder.path().join(gone.serial.to_string());
        fs::rename(self.dir(&self.paths[&gone.cgroup]), grave).unwrap();
    }

    fn wait(&mut self, cpu: usize, victim: TaskGroup, holder: TaskGroup) {
        let time = 1000 + cpu as u64;
        self.kernel.wait(cpu, victim, holder, time);
        let pair = (victim.cgroup, holder.cgroup);
        *self.waits.entry(pair).or_default() += time;
    }

    fn read(&mut self) {
        match self.reading_step {
            0 => self.kernel.begin_reading(),
            1 => {
                self.kernel.end_generation();
                self.retired_waits = std::mem::take(&mut self.waits);
            }
            _ => self.check_sample(),
        }
        self.reading_step = (self.reading_step + 1) % 3;
    }

    fn check_sample(&mut self) {
        let activity = self.kernel.end_reading(&mut self.tracker);
        let updates = self.tracker.take_updates(&activity);
        for (id, description) in updates.described {
            let is_live = self.live.iter().any(|it| it.cgroup == id);
            let is_rolled_up = !is_live && description.path == parent_of(&self.paths[&id]);
            assert!(description.path == self.paths[&id] || is_rolled_up);
            self.described.insert(id, description);
        }

        let mut reported = Waits::new();
        for victim in activity {
            for (holder, time) in victim.waited.holders {
                reported.insert((victim.cgroup, holder), time.as_nanos() as u64);
            }
        }
        let truth = &self.retired_waits;
        assert_eq!(
            reported.values().sum::<u64>(),
            truth.values().sum::<u64>(),
            "time was lost"
        );
        for &(victim, holder) in reported.keys() {
            let may_be = |said: CgroupId, real| said == real || said == CgroupId::OTHER;
            let fits = truth
                .iter()
                .filter(|((v, h), _)| may_be(victim, *v) && may_be(holder, *h));
            let most: u64 = fits.map(|(_, time)| time).sum();
            assert!(
                reported[&(victim, holder)] <= most,
                "time under a wrong cgroup"
            );
            for id in [victim, holder] {
                assert!(
                    id == CgroupId::OTHER || self.described.contains_key(&id),
                    "not described"
                );
            }
        }
        if self.has_room {
            assert_eq!(&reported, truth, "a name was lost");
        }

        for id in updates.removed {
            assert!(self.described.remove(&id).is_some(), "removed twice");
        }
    }

    /// Takes some whole readings, before each of which every cgroup waits.
    fn settle(&mut self) {
        self.take(Step::WalkIsDue);
        for _ in 0..3 * 8 {
            (self.live.clone().into_iter()).for_each(|cgroup| self.wait(0, cgroup, cgroup));
            self.read();
        }
    }

    /// After the steps, the right cgroups are measured. Once all are gone, nothing is left.
    fn check(mut self, steps: Vec<Step>) {
        let indexes = self.kernel.free_indexes();
        steps.into_iter().for_each(|step| self.take(step));
        self.settle();

        let max_cgroups = self.tracker.max_cgroups;
        let is_pod = |id: &CgroupId| self.paths[id].contains("pod");
        let pods = self.live.iter().filter(|it| is_pod(&it.cgroup)).count();
        let named_pods = self.described.keys().filter(|id| is_pod(id)).count();
        assert_eq!(self.described.len(), self.live.len().min(max_cgroups));
        assert_eq!(named_pods, pods.min(max_cgroups), "pods come first");
        assert_eq!(self.kernel.free_indexes(), indexes - self.described.len());

        (0..self.live.len()).for_each(|_| self.remove(0));
        self.settle();
        assert_eq!(self.kernel.free_indexes(), indexes);
        assert!(self.described.is_empty() && self.tracker.cgroups.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 128,
        ..Default::default()
    })]

    #[test]
    fn with_room_for_all_each_wait_counts_under_its_own_cgroups(steps in steps()) {
        Node::new(200, 400).check(steps);
    }

    #[test]
    fn past_the_limit_time_goes_to_other_and_never_to_a_wrong_cgroup(
        max_cgroups in 1..6u16,
        spare_indexes in 0..4usize,
        steps in steps(),
    ) {
        Node::new(max_cgroups, usize::from(max_cgroups) + spare_indexes).check(steps);
    }
}
