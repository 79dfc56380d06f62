//! Cgroups and the loads to run in them, as often as a test likes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use pipe_tests::{Cgroup, Cpuset, Delays, Load, Plan, Profile, Report, Schedstat, steal_time};
use tempfile::TempDir;

/// How far a wait ratio may end from what was predicted.
pub const PROMISE_TOLERANCE: f64 = 0.1;

/// A run is disturbed if the rest of the machine used this many cores, or the hypervisor took so
/// many. The latter is one pause of 100 ms in a few seconds, which makes the p99 of whoever waits.
const DISTURBING_USE: f64 = 0.05;
const DISTURBING_STEAL: f64 = 0.02;
const TRIES_FOR_QUIET: usize = 4;

/// An action must halve a wait ratio, or lower it by 15 points.
pub fn is_a_gain(before: f64, after: f64) -> bool {
    after <= before / 2.0 || after <= before - 0.15
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Each run starts its loads afresh. So it meets the same arrivals as the run before, and none of
/// that run's backlog, and what differs between the two is the work of the action.
pub struct Stage {
    pub root: Cgroup,
    pub run_time: Duration,
    name: String,
    plans: Vec<(Cgroup, Plan)>,
    cpusets: Vec<Cpuset>,
    /// Holds the recordings, unless `PIPE_TEST_KEEP` names a folder for them.
    folder: TempDir,
    profiles: Cell<u32>,
}

/// What the kernel and the loads themselves counted in one run, by the path of each cgroup.
pub struct Counters {
    pub schedstats: BTreeMap<String, Schedstat>,
    pub delays: BTreeMap<String, Delays>,
    /// `nr_throttled ÷ nr_periods`, for ancestors too. It is 0 for a cgroup with no quota.
    pub throttled: BTreeMap<String, f64>,
    /// The cores that the hypervisor took from the whole machine.
    pub stolen_cores: f64,
}

pub struct Run {
    pub report: Report,
    pub counters: Counters,
    pub recording: PathBuf,
}

impl Stage {
    /// `name` is for its recordings.
    pub fn new(name: &str, run_time: Duration) -> Self {
        Self {
            // It outweighs the rest of the machine, but loads that fill every CPU leave the agent
            // enough to run on.
            root: Cgroup::scratch().with_weight(1000),
            run_time,
            name: name.to_owned(),
            plans: Vec::new(),
            cpusets: Vec::new(),
            folder: tempfile::tempdir().expect("cannot create a temporary directory"),
            profiles: Cell::new(0),
        }
    }

    pub fn add(&mut self, cgroup: &Cgroup, plan: Plan) {
        self.plans.push((cgroup.clone(), plan));
    }

    /// Pins by a cpuset, which an action can widen.
    pub fn confine(&mut self, cgroup: &Cgroup, cpus: &[usize]) {
        self.cpusets.push(Cpuset::confine(cgroup, cpus));
    }

    pub fn profile(&self) -> Run {
        self.profile_during(&[], |_| sleep(self.run_time))
    }

    /// For scenes that fill every CPU, and so feel all else that the machine does. A disturbed run
    /// is repeated, whatever its result. If all are, the least disturbed stands.
    pub fn profile_in_quiet(&self) -> Run {
        let mut quietest = self.profile();
        for _ in 1..TRIES_FOR_QUIET {
            if self.disturbance(&quietest) < 1.0 {
                break;
            }
            let order = |a: &Run, b: &Run| self.disturbance(a).total_cmp(&self.disturbance(b));
            quietest = std::cmp::min_by(quietest, self.profile(), order);
        }
        quietest
    }

    /// From 1 on, the run was disturbed.
    fn disturbance(&self, run: &Run) -> f64 {
        let inside = format!("{}/", self.root.path());
        let rows = run.report.rows();
        let outside = rows.filter(|row| !row.text("cgroup").starts_with(&inside));
        let used: f64 = outside.map(|row| row.number("cpu_seconds")).sum();
        let used = used / self.run_time.as_secs_f64();
        (used / DISTURBING_USE).max(run.counters.stolen_cores / DISTURBING_STEAL)
    }

    /// `meanwhile` gets the running loads, in the order in which they were added.
    pub fn profile_during(&self, args: &[&str], meanwhile: impl FnOnce(&[Load])) -> Run {
        let folder = env::var_os("PIPE_TEST_KEEP").map_or(self.folder.path().into(), PathBuf::from);
        fs::create_dir_all(&folder).expect("cannot create the folder for recordings");
        self.profiles.update(|count| count + 1);
        let recording = folder.join(format!("{}-{}.pipe", self.name, self.profiles.get()));
        let record = format!("--record={}", recording.display());

        let loads = self.parked_loads();
        let mut profile = Profile::start(&[&[&*record], args].concat());
        let counters = self.count(&loads, meanwhile);
        profile.stop();
        // By now it has its last sample. On what the loads leave it, an emulated agent would need
        // minutes to find the actions.
        if !profile.process.ends_within(Duration::from_secs(3)) {
            Load::park_all(&loads);
        }
        let report = profile.finish();
        let json = format!("{:#}", report.json);
        fs::write(recording.with_extension("json"), json).expect("cannot keep the report");
        Run {
            report,
            counters,
            recording,
        }
    }

    fn parked_loads(&self) -> Vec<Load> {
        let park = |(cgroup, plan): &(Cgroup, Plan)| {
            let load = plan.parked_in(cgroup);
            for cpuset in &self.cpusets {
                cpuset.adopt_if_above(cgroup, load.pid());
            }
            load
        };
        self.plans.iter().map(park).collect()
    }

    /// Leaves the loads running, as they would be at the end of a user's profile.
    fn count(&self, loads: &[Load], meanwhile: impl FnOnce(&[Load])) -> Counters {
        let cgroups = self.plans.iter().flat_map(|(cgroup, _)| cgroup.lineage());
        let at_start: Vec<_> = cgroups.map(|cgroup| (cgroup, cgroup.stat())).collect();
        let (started, steal) = (Instant::now(), steal_time());
        loads.iter().for_each(Load::start);
        meanwhile(loads);

        let throttled = at_start.into_iter().map(|(cgroup, start)| {
            let end = cgroup.stat();
            let ran_out = end.throttled_periods - start.throttled_periods;
            let periods = (end.periods - start.periods).max(1);
            (cgroup.path(), ran_out as f64 / periods as f64)
        });
        let mut counters = Counters {
            throttled: throttled.collect(),
            stolen_cores: (steal_time() - steal).div_duration_f64(started.elapsed()),
            schedstats: BTreeMap::new(),
            delays: BTreeMap::new(),
        };
        for ((cgroup, _), load) in self.plans.iter().zip(loads) {
            let sum = counters.schedstats.entry(cgroup.path()).or_default();
            *sum = *sum + load.schedstat();
            let delays = load.delays();
            if delays.count() > 0 {
                counters.delays.insert(cgroup.path(), delays);
            }
        }
        counters
    }
}

impl Counters {
    pub fn wait_ratio(&self, cgroup: &Cgroup) -> f64 {
        self.schedstats[&cgroup.path()].wait_ratio()
    }

    /// The p99, in seconds, of the delay that the clients of a service saw.
    pub fn clients_p99(&self, cgroup: &Cgroup) -> Option<f64> {
        Some(
            self.delays
                .get(&cgroup.path())?
                .quantile(0.99)?
                .as_secs_f64(),
        )
    }
}
