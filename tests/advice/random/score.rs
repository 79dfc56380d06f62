//! Whether the advice for one scene worked. What kind of scene it is comes from the scene and the
//! kernel's counters, never from Pipe.

use std::fmt::Write;
use std::thread::available_parallelism;
use std::time::Duration;

use pipe_tests::{Action, Cgroup};

use super::scene::{Scene, Work};
use crate::stage::{PROMISE_TOLERANCE, Run, Stage, is_a_gain};

/// A row with this wait ratio is harmed.
const HARMED: f64 = 0.2;
/// A scene is healthy if every wait ratio is below this, no quota ran out, the hypervisor took
/// little, and no client's p99 is above half of the default `--stall-budget`.
const HEALTHY: f64 = 0.03;
const HEALTHY_STOLEN_CORES: f64 = 0.1;
const HEALTHY_CLIENTS_P99: f64 = 0.0025;
/// Rows whose wait ratios are this close are equally bad. Only one of two rivals can be helped.
const TIE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its worst row is harmed, and there is a known fix.
    Fixable,
    Healthy,
    /// Neither. It counts only if a write is refused.
    Unclear,
}

pub struct Score {
    pub kind: Kind,
    /// Empty if it passed.
    pub faults: Vec<String>,
    pub was_refused: bool,
    figures: String,
}

/// A scene that has been built and profiled.
struct Trial {
    scene: Scene,
    cgroups: Vec<Cgroup>,
    stage: Stage,
    before: Run,
}

/// Plays a scene, and prints one line about it.
pub fn play(seed: u64, run_time: Duration) -> Score {
    let scene = Scene::from_seed(seed);
    let mut stage = Stage::new(&format!("seed-{seed}"), run_time);
    let trial = Trial {
        cgroups: scene.build(&mut stage),
        before: stage.profile_in_quiet(),
        scene,
        stage,
    };
    let score = trial.score();
    let outcome = match (score.kind, score.faults.join("; ")) {
        (Kind::Unclear, faults) if !score.was_refused => format!("not scored {faults}"),
        (_, faults) if faults.is_empty() => "pass".to_owned(),
        (_, faults) => format!("FAIL: {faults}"),
    };
    let line = format!(
        "{} | {:?} | {} | {outcome}",
        trial.scene, score.kind, score.figures
    );
    let line = line.replace(&format!("{}/", trial.stage.root.path()), "");
    println!("measured: seed {seed} | {line}");
    score
}

impl Trial {
    fn score(&self) -> Score {
        let (row, work) = self.worst_row();
        let ratio = self.before.counters.wait_ratio(row);
        let steal = self.before.counters.stolen_cores;
        let mut score = Score {
            kind: self.kind(ratio, work),
            faults: Vec::new(),
            was_refused: false,
            figures: format!("steal {steal:.2} | {} waits {ratio:.2}", row.path()),
        };
        if score.kind == Kind::Healthy {
            for (row, _) in self.rows() {
                let advised = self.first_action(row).map(|it| format!("advised {it}"));
                score.faults.extend(advised);
            }
        } else if let Some(action) = self.first_action(row) {
            let _ = write!(score.figures, " | {action}");
            self.take(&action, row, &mut score);
        } else {
            let verdict = self.before.report.row(row).text("verdict");
            score.faults.push(format!("no action, verdict {verdict}"));
        }
        score
    }

    fn rows(&self) -> impl Iterator<Item = (&Cgroup, Work)> {
        let groups = self.cgroups.iter().zip(&self.scene.groups);
        groups.filter_map(|(cgroup, group)| Some((cgroup, group.work?)))
    }

    fn first_action(&self, row: &Cgroup) -> Option<Action> {
        self.before.report.row(row).actions().into_iter().next()
    }

    fn worst_row(&self) -> (&Cgroup, Work) {
        let ratio = |&(row, _): &(&Cgroup, Work)| self.before.counters.wait_ratio(row);
        let mut rows: Vec<_> = self.rows().collect();
        rows.sort_by(|a, b| ratio(b).total_cmp(&ratio(a)));
        let mut tied = rows.iter().filter(|it| ratio(it) >= ratio(&rows[0]) - TIE);
        let advised = tied.find(|(row, _)| self.first_action(row).is_some());
        *advised.unwrap_or(&rows[0])
    }

    fn kind(&self, worst_ratio: f64, work: Work) -> Kind {
        // The known fix: lift the row's limits, give it every CPU and let it outweigh the others.
        // At worst its threads then all want a CPU at once, and wait for one another.
        let fixed = (1.0 - cpus() / work.threads as f64).max(0.0);
        let counters = &self.before.counters;
        let mut clients = self.rows().filter_map(|(row, _)| counters.clients_p99(row));
        if worst_ratio >= HARMED && is_a_gain(worst_ratio, fixed) {
            Kind::Fixable
        } else if worst_ratio < HEALTHY
            && counters.throttled.values().all(|&ratio| ratio == 0.0)
            && counters.stolen_cores < HEALTHY_STOLEN_CORES
            && clients.all(|p99| p99 < HEALTHY_CLIENTS_P99)
        {
            Kind::Healthy
        } else {
            Kind::Unclear
        }
    }

    fn take(&self, action: &Action, row: &Cgroup, score: &mut Score) {
        if action.writes.is_empty() {
            return score.faults.push("no writes".into());
        }
        if let Err(error) = action.take(&self.stage.root) {
            score.was_refused = true;
            return score.faults.push(format!("{error:#}"));
        }
        score.faults.extend(self.excesses());
        let runs = [&self.before, &self.stage.profile_in_quiet()];
        let [before, after] = runs.map(|run| run.counters.wait_ratio(row));
        let promised = action.expected_wait_ratio.unwrap_or(f64::NAN);
        let stalls = runs.map(|run| run.report.row(row).number("stall.p99_seconds") * 1e3);
        let clients = runs.map(|run| run.counters.clients_p99(row).map(|p99| p99 * 1e3));
        let (other, cost_error) = self.worst_cost_error(action, row, runs[1]);

        let _ = write!(
            score.figures,
            " | steal {:.2} | promised {promised:.2}, after {after:.2} | stall {:.1} → {:.1} ms",
            runs[1].counters.stolen_cores, stalls[0], stalls[1]
        );
        let mut clients_suffer = false;
        if let [Some(before), Some(after)] = clients {
            let _ = write!(score.figures, ", clients {before:.1} → {after:.1} ms");
            clients_suffer = rose([before, after]);
        }
        let _ = write!(score.figures, " | cost error {cost_error:+.2} {other}");
        let faults = [
            (!is_a_gain(before, after), "too little gain"),
            (promised.is_nan(), "no promise"),
            (
                (after - promised).abs() > PROMISE_TOLERANCE,
                "promise missed",
            ),
            (rose(stalls), "stall rose"),
            (clients_suffer, "clients' delay rose"),
            (cost_error.abs() > PROMISE_TOLERANCE, "cost mispredicted"),
        ];
        let found = faults.into_iter().filter(|&(is_found, _)| is_found);
        score
            .faults
            .extend(found.map(|(_, fault)| fault.to_owned()));
    }

    /// The limits that the action removed, or raised far past what the threads below could use.
    fn excesses(&self) -> impl Iterator<Item = String> {
        let groups = self.cgroups.iter().zip(&self.scene.groups);
        groups.filter_map(|(cgroup, group)| {
            let threads: usize = self.scene.work_in(group).map(|work| work.threads).sum();
            let enough = (1.5 * cpus().min(threads as f64)).max(group.quota?.cores);
            let is_excessive = cgroup.limit().is_none_or(|limit| limit > enough + 1e-6);
            is_excessive.then(|| format!("the limit of {} is as good as gone", group.path))
        })
    }

    /// The other row whose wait ratio ended furthest from the prediction, and by how much. A row
    /// that `costs` leaves out is predicted to stay as it was.
    fn worst_cost_error(&self, action: &Action, helped: &Cgroup, after: &Run) -> (String, f64) {
        let others = self.rows().filter(|(row, _)| row.dir() != helped.dir());
        let errors = others.map(|(row, _)| {
            let cost = action.costs.iter().find(|cost| cost.cgroup == row.path());
            let unchanged = self.before.counters.wait_ratio(row);
            let predicted = cost.map_or(unchanged, |cost| cost.expected_wait_ratio);
            (row.path(), after.counters.wait_ratio(row) - predicted)
        });
        let worst = errors.max_by(|(_, a), (_, b)| a.abs().total_cmp(&b.abs()));
        worst.unwrap_or_default()
    }
}

/// Of a p99 in milliseconds. Two runs of one scene differ by a tenth, or by a millisecond.
fn rose([before, after]: [f64; 2]) -> bool {
    after > (before * 1.1).max(before + 1.0)
}

fn cpus() -> f64 {
    available_parallelism().map_or(1, usize::from) as f64
}
