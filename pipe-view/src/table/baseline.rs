//! The run beside its baseline.

use pipe_core::model::comparison::{Compared, Figure};

use super::layout::{headings, short_name, wrapped};
use crate::contents::{Contents, Line};
use crate::text::{columns, duration, timestamp};
use crate::words::{self, per_second};

/// `lines` are the rows to set side by side.
pub fn baseline(contents: &Contents, lines: &[Line]) -> Option<String> {
    let comparison = contents.comparison.as_ref()?;
    let mut parts = vec![format!(
        "Against the baseline, {} from {}",
        duration(comparison.duration),
        timestamp(comparison.started_at)
    )];
    parts.extend(words::outcomes(contents).iter().map(|it| wrapped(it)));

    let rows = lines
        .iter()
        .filter_map(|line| Some(three_rows(contents, line, line.compared?)));
    let rows: Vec<_> = rows.flatten().collect();
    if !rows.is_empty() {
        let header = headings("CONTAINER RUN VERDICT STALL WAITED/S THROTTLED/S CPU");
        parts.push(format!(
            "\n{}",
            columns([header].into_iter().chain(rows), 3)
        ));
    }
    Some(parts.join("\n"))
}

fn three_rows(contents: &Contents, line: &Line, compared: &Compared) -> [Vec<String>; 3] {
    let row = |start: [&str; 3], of: fn(Figure) -> String, cpu: String| {
        let figures = [compared.stall, compared.waited, compared.throttled].map(of);
        [&start.map(String::from)[..], &figures, &[cpu]].concat()
    };
    let (name, cores) = (short_name(contents, line.finding), compared.cores);
    [
        row(
            [&name, "before", compared.before.verdict.name()],
            |it| per_second(it.before),
            format!("{:.2}", cores.before),
        ),
        row(
            ["", "now", line.finding.verdict.name()],
            |it| per_second(it.after),
            format!("{:.2}", cores.after),
        ),
        row(
            ["", "change", compared.outcome.name()],
            |it| it.outcome.name().to_owned(),
            String::from(if cores.differs { "differs" } else { "" }),
        ),
    ]
}
