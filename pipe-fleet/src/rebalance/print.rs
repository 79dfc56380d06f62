//! A rebalance for a terminal: the plan, and what became of it.

use std::io::{self, Write};

use pipe_view::text::{columns, cores, counted, printable};

use super::plan::{Move, Outcome, Plan, TAINT};
use crate::width::print::without_data;

pub fn write(plan: &Plan, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "Width {:.1} points over {}, which average {:.1}%.",
        plan.width_points,
        counted(plan.nodes.len(), "node"),
        plan.mean_utilization
    )?;
    if plan.moves.is_empty() {
        match plan.remedies.len() + plan.deferred_moves {
            0 => writeln!(out, "No moves: the band is narrow enough.")?,
            _ => writeln!(out, "No moves.")?,
        }
    } else {
        let (count, width) = (
            counted(plan.moves.len(), "move"),
            plan.predicted_width_points,
        );
        writeln!(out, "Predicted after {count}: {width:.1} points.\n")?;
        writeln!(out, "{}\n", moves(plan))?;
        writeln!(
            out,
            "Meanwhile, nodes above {:.0}%, or that the next pod would take past {:.0}%, are \
             tainted\n{TAINT}:PreferNoSchedule. The scheduler chooses among the rest.",
            plan.steering.warmest_before, plan.steering.warmest_after
        )?;
    }
    if plan.deferred_moves > 0 {
        let more = counted(plan.deferred_moves, "more move");
        writeln!(
            out,
            "Disruption budgets hold back {more}; plan again after this run."
        )?;
    }
    if !plan.staying.is_empty() {
        let row =
            |(reason, count): (&String, &usize)| vec![format!("  {reason}"), count.to_string()];
        let reasons = columns(plan.staying.iter().map(row), 1);
        writeln!(out, "\nPods that stay on hot nodes:\n{reasons}")?;
    }
    if !plan.remedies.is_empty() {
        writeln!(out, "\nWhat would let pods move:")?;
        for remedy in &plan.remedies {
            writeln!(out, "  {}", printable(remedy))?;
        }
    }
    without_data(&plan.nodes_without_data, out)
}

fn moves(plan: &Plan) -> String {
    let node = |name: &String| match plan.nodes.iter().find(|node| node.name == *name) {
        Some(node) => {
            let (before, after) = (node.utilization, node.predicted_utilization);
            format!("{} {before:.0}→{after:.0}%", printable(name))
        }
        None => printable(name),
    };
    let row = |step: &Move| {
        vec![
            printable(&step.name()),
            node(&step.from),
            node(&step.to),
            cores(step.used_cores),
            cores(step.request_cores),
            (if step.delays_others { "yes" } else { "no" }).to_owned(),
        ]
    };
    let header = [
        "POD",
        "FROM",
        "FITS ON",
        "USES",
        "REQUESTS",
        "DELAYS OTHERS",
    ];
    let header = header.map(String::from).to_vec();
    columns([header].into_iter().chain(plan.moves.iter().map(row)), 3)
}

pub fn outcome(step: &Move, outcome: &Outcome) -> String {
    let (pod, from) = (step.name(), &step.from);
    let failure = |what: &str| {
        let workload = &step.workload;
        format!("evicted {pod} from {from}, but its replacement {what}; leaving {workload} alone")
    };
    printable(&match outcome {
        Outcome::Moved(to) => format!("moved {pod} from {from} to {to}"),
        Outcome::Skipped(why) => format!("skipped {pod}: {why}"),
        Outcome::CameBack(to) if to == from => failure("came back"),
        Outcome::CameBack(to) => failure(&format!("went to {to}, which is not known to be cool")),
        Outcome::Pending => failure("is pending"),
        Outcome::NotReady => failure("is not ready in time"),
    })
}
