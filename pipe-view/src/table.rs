//! A report for a terminal. It is the same text whatever the terminal, so it can be pasted.

use std::io::{self, Write};

use comfy_table::{ColumnConstraint, Table, Width, presets};
use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::report::{AdvisedLimit, Finding, Report};

use crate::text::{columns, cores, duration, percent, printable, shorten};
use crate::{advice, outlook};
use pipe_core::model::node::Node;
use pipe_core::model::trial::Outlook;

const WIDTH: u16 = 100;
const NAME_WIDTH: usize = 32;
const CULPRITS_SHOWN: usize = 3;
const ACTIONS_SHOWN: usize = 3;
const LEGEND: &str = "\
(STALL is the p99 of the delay to a request that arrives at a random instant. RATIO is the share of
runnable time spent waiting. P99 and MAX are of single waits. CPU and LIMIT are in cores.)";

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n", heading(report))?;
    if report.findings.is_empty() {
        return writeln!(
            out,
            "Nothing that matches ran or waited. --cgroup takes a path below the mount, such as \
             /system.slice."
        );
    }
    writeln!(out, "{}\n{LEGEND}", overview(report))?;

    let is_harmed = |finding: &&Finding| finding.verdict.is_harm();
    let harmed: Vec<_> = report.findings.iter().filter(is_harmed).collect();
    for finding in &harmed {
        let name = name(finding, report);
        let node = &report.nodes[finding.node].node;
        writeln!(out, "\n{name}\n{}", explanation(finding, node))?;
    }
    if harmed.is_empty() {
        let shown = "Nothing shown waited long enough for a CPU to be slowed by it";
        writeln!(out, "\n{shown}; look elsewhere.")?;
    }
    if !report.trials.is_empty() {
        writeln!(out, "\n{}", what_if(report))?;
    }
    if !harmed.is_empty() && report.nodes.iter().any(|node| !node.has_settings) {
        writeln!(out, "\n{}", advice::WITHOUT_SETTINGS)?;
    }
    losses(report, out)
}

fn heading(report: &Report) -> String {
    let place = match &report.nodes[..] {
        [only] => {
            let node = &only.node;
            let hooks = node.hooks.name();
            format!("{} (kernel {}, {hooks} hooks)", node.name, node.kernel)
        }
        nodes => format!("{} nodes", nodes.len()),
    };
    let start = humantime::format_rfc3339_seconds(report.started_at);
    let length = duration(report.duration);
    format!("{length} from {start} on {}", printable(&place))
}

fn name(finding: &Finding, report: &Report) -> String {
    let label = finding.row.container.label();
    printable(&match &report.nodes[..] {
        [_] => label,
        nodes => format!("{label} on {}", nodes[finding.node].node.name),
    })
}

/// Only names that would be the same without it spend room on their node.
fn short_name(finding: &Finding, report: &Report) -> String {
    let container = &finding.row.container;
    match container.pod_name() {
        Some(_) => shorten(&printable(&container.label()), NAME_WIDTH),
        None => shorten(&name(finding, report), NAME_WIDTH),
    }
}

fn overview(report: &Report) -> String {
    let header = "CONTAINER VERDICT STALL WAITED RATIO P99 MAX THROTTLED CPU LIMIT";
    let rows = report.findings.iter().map(|finding| {
        let row = &finding.row;
        vec![
            short_name(finding, report),
            finding.verdict.name().to_owned(),
            duration(row.stall.p99),
            duration(row.usage.waited.total()),
            percent(row.usage.wait_ratio()),
            duration(row.waits.p99),
            duration(row.waits.max),
            duration(row.throttled_wall),
            format!("{:.2}", row.usage.cores()),
            row.container.limit_cores().map_or("-".to_owned(), cores),
        ]
    });
    let header = header.split(' ').map(String::from).collect();
    columns([header].into_iter().chain(rows), 2)
}

fn explanation(finding: &Finding, node: &Node) -> String {
    let row = &finding.row;
    let waited = row.usage.waited;
    let mut causes = Cause::ALL.map(|cause| (waited.share(cause), cause.name().to_owned()));
    causes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let culprits = row.culprits.iter().take(CULPRITS_SHOWN).map(|culprit| {
        let share = ratio(culprit.held, waited.total());
        (share, culprit.container.label())
    });

    let topics = [
        ("causes", shares(causes)),
        ("culprits", shares(culprits)),
        ("why", advice::diagnosis(finding)),
        (
            "advice",
            advice::lack_of_actions(finding).unwrap_or_default(),
        ),
    ];
    let topics = topics.iter().filter(|(_, text)| !text.is_empty());
    let mut lines: Vec<_> = topics.map(|(topic, text)| paragraph(topic, text)).collect();
    for (at, action) in advice::actions(finding)
        .iter()
        .take(ACTIONS_SHOWN)
        .enumerate()
    {
        let words = [
            Some(advice::summary(action, finding)),
            advice::expectation(action, finding),
        ];
        let words = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        lines.push(paragraph(if at == 0 { "advice" } else { "or" }, &words));
        // On one line however long, so that it can be pasted.
        let command = advice::command(action, node).or_else(|| advice::as_writes(action, node));
        lines.extend(command.map(|command| format!("{:14}{}", "", printable(&command))));
    }
    lines.join("\n")
}

fn paragraph(topic: &str, text: &str) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_row([format!("  {topic:8}"), printable(text)]);
    table.set_constraints([
        ColumnConstraint::ContentWidth,
        ColumnConstraint::UpperBoundary(Width::Fixed(WIDTH - 12)),
    ]);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// `throttled 98%, neighbor 2%`, without what rounds to nothing.
fn shares(shares: impl IntoIterator<Item = (f64, String)>) -> String {
    let shown = shares.into_iter().filter(|&(share, _)| share > 0.005);
    let shown = shown.map(|(share, name)| format!("{name} {}", percent(share)));
    shown.collect::<Vec<_>>().join(", ")
}

fn what_if(report: &Report) -> String {
    let mut header = vec!["PERIODS THROTTLED, AND STALL, AT".to_owned()];
    header.extend(report.trials.iter().map(|trial| printable(&trial.text)));
    header.push("ADVISED LIMIT".to_owned());

    let rows = report.findings.iter().map(|finding| {
        let mut cells = vec![short_name(finding, report)];
        cells.extend(finding.outlooks.iter().map(outlook::cell));
        cells.push(match finding.advised_limit {
            AdvisedLimit::Unknown => "-".to_owned(),
            AdvisedLimit::Cores(limit) => cores(limit),
            AdvisedLimit::Above(limit) => match advice::limit_to_try(finding) {
                Some(next) => format!("try {}", cores(next)),
                None => format!(">{}", cores(limit)),
            },
        });
        cells
    });
    let table = columns([header].into_iter().chain(rows), 1);
    let is_bound = |outlook: &Outlook| {
        matches!(
            outlook,
            Outlook::AtWorst(_)
                | Outlook::Replayed {
                    is_lower_bound: true,
                    ..
                }
        )
    };
    match report
        .findings
        .iter()
        .flat_map(|it| &it.outlooks)
        .any(is_bound)
    {
        true => {
            table
                + "\nWhere the present limit hid the demand, the run cannot tell, and gives a bound."
        }
        false => table,
    }
}

fn losses(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    for node in report.nodes.iter().filter(|node| !node.losses.is_empty()) {
        let losses = node.losses.iter();
        let losses = losses.map(|(loss, count)| format!("{count} {}", loss.reason()));
        let losses = losses.collect::<Vec<_>>().join(", ");
        let name = printable(&node.node.name);
        writeln!(out, "\nNot recorded in full on {name}: {losses}.")?;
    }
    Ok(())
}
