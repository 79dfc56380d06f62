//! What `fleet` prints in a terminal.

use std::io::{self, Write};

use pipe_view::text::{columns, cores, counted, printable};

use super::band::{Fleet, FleetNode};

const NODES_SHOWN_AT_EACH_END: usize = 5;
const SILENT_SHOWN: usize = 20;
const BIN_POINTS: f64 = 5.0;
const BAR_LENGTH: usize = 40;

pub fn write(fleet: &Fleet, out: &mut dyn Write) -> io::Result<()> {
    let (band, count) = (fleet.band, fleet.nodes.len());
    writeln!(
        out,
        "Width {:.1} points over {}: p5 {:.1}%, median {:.1}%, p95 {:.1}%\n",
        band.width_points,
        counted(count, "node"),
        band.p5,
        band.p50,
        band.p95
    )?;
    writeln!(out, "{}\n", histogram(fleet))?;
    writeln!(out, "{}\n", hottest_and_coldest(&fleet.nodes))?;

    let share = |part: f64| format!("{part:.1} ({:.0}%)", 100.0 * part / fleet.cores);
    let requested = fleet.requested_cores.map_or("unknown".to_owned(), share);
    let (all, used) = (cores(fleet.cores), share(fleet.used_cores));
    writeln!(
        out,
        "Cores: {all} in all, {requested} requested, {used} used."
    )?;
    let exclusive: f64 = fleet.nodes.iter().map(|node| node.exclusive_cores).sum();
    if exclusive > 0.0 {
        let exclusive = cores(exclusive);
        writeln!(
            out,
            "Containers own {exclusive} more, which no figure here counts."
        )?;
    }
    let (target, freed) = (fleet.target_utilization, fleet.nodes_freed);
    write!(
        out,
        "Running at {target}% would free {}",
        counted(freed, "node")
    )?;
    match fleet.nodes_freed_at_present_requests {
        Some(now) if now < freed => writeln!(
            out,
            ", of which today's requests allow {now}: see `kubectl pipe advise`."
        )?,
        _ => writeln!(out, ".")?,
    }
    without_data(&fleet.nodes_without_data, out)
}

pub fn without_data(nodes: &[String], out: &mut dyn Write) -> io::Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let mut names = printable(&nodes[..nodes.len().min(SILENT_SHOWN)].join(", "));
    if nodes.len() > SILENT_SHOWN {
        names += ", … (-o json lists all)";
    }
    let count = counted(nodes.len(), "node");
    writeln!(out, "Left out, for lack of data, {count}: {names}")
}

/// How many nodes are at each utilization, hottest on top.
fn histogram(fleet: &Fleet) -> String {
    let bin = |utilization: f64| ((utilization + 0.05).min(99.0) / BIN_POINTS) as usize;
    let mut counts = [0_usize; (100.0 / BIN_POINTS) as usize];
    for node in &fleet.nodes {
        counts[bin(node.utilization)] += 1;
    }
    let marks = [
        ("p95", fleet.band.p95),
        ("target", fleet.target_utilization),
        ("median", fleet.band.p50),
        ("p5", fleet.band.p5),
    ];
    let marks_at = |at| -> Vec<_> {
        let here = marks.iter().filter(|(_, value)| bin(*value) == at);
        here.map(|(name, _)| *name).collect()
    };
    let is_blank = |at: &usize| counts[*at] == 0 && marks_at(*at).is_empty();
    let lowest = (0..counts.len()).find(|at| !is_blank(at)).unwrap_or(0);
    let tallest = counts.into_iter().max().unwrap_or(0).max(1);
    let row = |at: usize| {
        let from = at as f64 * BIN_POINTS;
        let bar = "█".repeat((counts[at] * BAR_LENGTH).div_ceil(tallest));
        vec![
            format!("{from:>2}–{}%", from + BIN_POINTS),
            marks_at(at).join(", "),
            format!("{bar} {}", counts[at]).trim().to_owned(),
        ]
    };
    let rows = (lowest..counts.len()).rev().skip_while(is_blank);
    columns(rows.map(row), 3)
}

fn hottest_and_coldest(nodes: &[FleetNode]) -> String {
    let row = |node: &FleetNode| {
        vec![
            printable(&node.name),
            format!("{:.1}%", node.utilization),
            cores(node.cores),
            format!("{:.1}", node.used_cores),
            (node.requested_cores).map_or("?".to_owned(), |cores| format!("{cores:.1}")),
        ]
    };
    let header = |title| [title, "BUSY", "CORES", "USED", "REQUESTED"].map(String::from);
    let (hot, cold) = nodes.split_at(nodes.len().div_ceil(2));
    let mut rows = vec![header("HOTTEST").to_vec()];
    rows.extend(hot.iter().take(NODES_SHOWN_AT_EACH_END).map(row));
    if !cold.is_empty() {
        rows.extend([vec![String::new()], header("COLDEST").to_vec()]);
        rows.extend(cold.iter().rev().take(NODES_SHOWN_AT_EACH_END).map(row));
    }
    columns(rows, 1)
}
