//! When each row was harmed, and by what.

use super::layout::{headings, short_name, wrapped};
use crate::contents::Contents;
use crate::text::{columns, counted, duration, shorten};
use crate::words;

const SHOWN_IF_FOLDED: usize = 10;

pub fn incidents(contents: &Contents, is_folded: bool) -> Option<String> {
    let mut incidents = contents.incidents();
    let (all, worst) = (incidents.len(), incidents.first()?.1);
    incidents.truncate(if is_folded { SHOWN_IF_FOLDED } else { all });
    incidents.sort_by_key(|(_, incident)| incident.during.start);

    let rows = incidents.iter().map(|(finding, incident)| {
        let mark = if incident.is_merged { "~" } else { "" };
        vec![
            format!("{mark}{}", contents.time(incident.during.start)),
            contents.time(incident.during.end),
            short_name(contents, finding),
            words::cause(incident).to_owned(),
            shorten(&words::culprit(incident), 28),
            duration(incident.lost),
        ]
    });
    let header = headings("FROM TO CONTAINER CAUSE CULPRIT LOST");
    let table = columns([header].into_iter().chain(rows), 5);

    let mut remarks = Vec::new();
    if all > incidents.len() {
        let more = counted(all - incidents.len(), "lesser incident");
        remarks.push(format!("--all shows {more}."));
    }
    if let unlisted @ 1.. = contents.unlisted_incidents() {
        let more = counted(unlisted, "lesser incident");
        remarks.push(format!("A shorter range has room for {more}."));
    }
    if incidents.iter().any(|(_, incident)| incident.is_merged) {
        remarks.push("One marked ~ lies in merged samples, and may have been shorter.".into());
    }
    if worst.during.length() < contents.report.duration.mul_f64(0.8) {
        let flags = contents.range_flags(worst.during);
        remarks.push(format!("For the worst alone, and its advice, add {flags}"));
    }
    let remarks = remarks.iter().map(|it| format!("\n{}", wrapped(it)));
    Some(format!(
        "Incidents, in UTC\n{table}{}",
        String::from_iter(remarks)
    ))
}
