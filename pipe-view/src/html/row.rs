//! One row, as the page's markup and its script both word it.

use pipe_core::model::cause::Cause;
use pipe_core::model::comparison::{Compared, Figure};
use pipe_core::model::incident::Incident;
use pipe_core::model::node::Node;
use pipe_core::model::report::{Finding, Verdict};

use crate::contents::{Contents, Line};
use crate::text::{cores, printable};
use crate::{advice, words};

pub struct Row<'a> {
    pub finding: &'a Finding,
    pub compared: Option<&'a Compared>,
    pub stands_out: bool,
    pub name: String,
    pub node: &'a Node,
}

/// One figure of the baseline and of this run.
pub struct Change {
    pub label: &'static str,
    pub text: String,
    pub outcome: &'static str,
}

impl<'a> Row<'a> {
    pub fn new(line: Line<'a>, contents: &Contents<'a>) -> Self {
        Self {
            finding: line.finding,
            compared: line.compared,
            stands_out: line.stands_out(),
            name: printable(&line.finding.row.container.label()),
            node: &contents.report.nodes[line.finding.node].node,
        }
    }

    pub fn verdict_in_words(&self) -> &'static str {
        match self.finding.verdict {
            Verdict::Harmed(Cause::Throttled) => "Frozen by its CPU limit",
            Verdict::Harmed(Cause::Own) => "Queued behind its own threads",
            Verdict::Harmed(Cause::Neighbor) => "Delayed by a neighbor",
            Verdict::Harmed(Cause::Wakeup) => "Waiting for idle CPUs to wake",
            Verdict::Interrupted => "Slowed by interrupts",
            Verdict::Healthy => "Healthy",
            Verdict::Unknown => "Too little seen",
        }
    }

    pub fn advice(&self) -> String {
        printable(&words::sentence(self.finding))
    }

    /// The first action's expected result, and its command, each with its class.
    pub fn first_action(&self) -> Vec<(&'static str, String)> {
        let Some(action) = advice::actions(self.finding).first() else {
            return Vec::new();
        };
        let command = advice::command(action, self.node);
        let parts = [
            ("expected", advice::expectation(action, self.finding)),
            ("command", command.or(advice::as_writes(action, self.node))),
        ];
        let parts = parts.into_iter();
        (parts.filter_map(|(class, text)| Some((class, printable(&text?))))).collect()
    }

    /// Each cause that took a visible part of the runnable time, with that percentage.
    pub fn bar(&self) -> Vec<(&'static str, String)> {
        let usage = &self.finding.row.usage;
        let width = |cause: Cause| usage.waited.share(cause) * usage.wait_ratio() * 100.0;
        let causes = Cause::ALL.into_iter().filter(|&cause| width(cause) >= 0.1);
        (causes.map(|cause| (cause.name(), format!("{:.1}", width(cause))))).collect()
    }

    /// The position of one of its incidents.
    pub fn place_of(&self, incident: &Incident) -> usize {
        let incidents = &self.finding.row.incidents.listed;
        incidents.partition_point(|it| it.during.start < incident.during.start)
    }

    pub fn limit(&self) -> String {
        let limit = self.finding.row.container.limit_cores();
        limit.map_or("–".into(), cores)
    }

    pub fn outcome(&self) -> &'static str {
        self.compared.map_or("new", |it| it.outcome.name())
    }

    /// Empty without a baseline.
    pub fn changes(&self) -> Vec<Change> {
        let Some(compared) = self.compared else {
            return Vec::new();
        };
        let change = |label, before: &str, after: &str, outcome| Change {
            label,
            text: format!("{before} → {after}"),
            outcome,
        };
        let figure = |label, it: Figure| {
            let [before, after] = [it.before, it.after].map(words::per_second);
            change(label, &before, &after, it.outcome.name())
        };
        let (cpu, verdicts) = (compared.cores, [&compared.before, self.finding]);
        let [before, after] = verdicts.map(|it| it.verdict.name());
        let load = if cpu.differs { "differs" } else { "" };
        vec![
            change("Verdict", before, after, ""),
            figure("Stall", compared.stall),
            figure("Waited/s", compared.waited),
            figure("Throttled/s", compared.throttled),
            change(
                "CPU",
                &format!("{:.2}", cpu.before),
                &format!("{:.2}", cpu.after),
                load,
            ),
        ]
    }
}
