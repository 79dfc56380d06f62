//! Advice on requests and limits: as a table, JSON or CSV. docs/advise.md has the fields.

use std::io::{self, Write};

use pipe_view::text::{columns, cores, percent, printable};
use serde::Serialize;

use super::advice::{Advice, Note};
use super::history::History;
use super::words::{length, sentence};

/// One line of the CSV, and one element of the JSON's `containers`.
#[derive(Serialize)]
pub struct Record {
    namespace: String,
    workload_type: String,
    workload: String,
    container: String,
    replicas: usize,
    request_cores: Option<f64>,
    limit_cores: Option<f64>,
    advised_request_cores: Option<f64>,
    advised_limit_cores: Option<f64>,
    patch_request_cores: Option<f64>,
    patch_limit_cores: Option<f64>,
    cores_freed: Option<f64>,
    history_seconds: u64,
    usage_p95_cores: Option<f64>,
    burst_p999_cores: Option<f64>,
    throttled_ratio: Option<f64>,
    demand_hidden: bool,
    peak_rps: Option<f64>,
    cpu_seconds_per_request: Option<f64>,
    idle_cores: Option<f64>,
    r_squared: Option<f64>,
    notes: String,
    busiest_p99_cores: Option<f64>,
    highest_cores: Option<f64>,
    business_peak: Option<f64>,
    cores_per_business_unit: Option<f64>,
    managed: bool,
}

#[derive(Serialize)]
pub struct Document {
    cores_freed: f64,
    containers: Vec<Record>,
}

impl Document {
    pub fn new(advice: &[Advice]) -> Self {
        Self {
            cores_freed: total_freed(advice),
            containers: advice
                .iter()
                .map(|each| record(each, str::to_owned))
                .collect(),
        }
    }
}

pub fn table(advice: &[Advice], out: &mut dyn Write) -> io::Result<()> {
    let header = "WORKLOAD,CONTAINER,PODS,REQUEST,LIMIT,USED,PEAK,BURSTS,THROTTLED,HISTORY,FREED";
    let header = header.split(',').map(String::from).collect();
    let rows = [header].into_iter().chain(advice.iter().map(row));
    writeln!(out, "{}\n", columns(rows, 2))?;
    for each in advice {
        let name = printable(&format!("{} {}", each.workload, each.container.name));
        if let (Some(fit), Some(peak)) = (each.fit, each.peak_rps) {
            let (cost, r_squared) = (fit.cpu_seconds_per_request * 1e3, fit.r_squared);
            let fit = format!("{cost:.2} ms of CPU each (R² {r_squared:.2})");
            writeln!(out, "{name}: sized for {peak} requests a second, at {fit}")?;
        }
        if let (Some(fit), Some(peak)) = (each.fit, each.business_peak) {
            let r_squared = fit.r_squared;
            writeln!(
                out,
                "{name}: sized for a business figure of {peak} (R² {r_squared:.2})"
            )?;
        }
        for note in &each.notes {
            writeln!(out, "{name}: {}", printable(&sentence(note)))?;
        }
    }
    if advice
        .iter()
        .any(|each| each.fit.is_some() || !each.notes.is_empty())
    {
        writeln!(out)?;
    }
    let freed = total_freed(advice);
    let verb = if freed < 0.0 { "take" } else { "free" };
    writeln!(
        out,
        "The advised requests {verb} {} cores. Figures are in cores for each pod; FREED is for all.\n\
         A limit is a bound from quantiles, not a prediction, because a histogram has no order.\n\
         `kubectl pipe profile --what-if` replays real demand against one.",
        cores(freed.abs())
    )
}

pub fn csv(advice: &[Advice], out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for each in advice {
        writer.serialize(record(each, no_formula))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

fn total_freed(advice: &[Advice]) -> f64 {
    // An autoscaler would answer a lower request with more replicas.
    let is_autoscaled = |it: &Advice| {
        it.notes
            .iter()
            .any(|note| matches!(note, Note::Autoscaled(_)))
    };
    let freed = (advice.iter().filter(|it| !is_autoscaled(it))).filter_map(|it| it.cores_freed);
    (freed.fold(0.0, |sum, cores| sum + cores) * 1000.0).round() / 1000.0
}

fn in_cores(millicores: Option<i64>) -> Option<f64> {
    millicores.map(|millicores| millicores as f64 / 1000.0)
}

fn record(advice: &Advice, text: fn(&str) -> String) -> Record {
    let (history, step) = (advice.history.as_ref(), advice.step.unwrap_or_default());
    let notes: Vec<_> = advice.notes.iter().map(sentence).collect();
    let slope = advice.fit.map(|fit| fit.cpu_seconds_per_request);
    Record {
        namespace: text(&advice.workload.namespace),
        workload_type: text(&advice.workload.kind),
        workload: text(&advice.workload.name),
        container: text(&advice.container.name),
        replicas: advice.replicas,
        request_cores: in_cores(advice.container.cpu.request),
        limit_cores: in_cores(advice.container.cpu.limit),
        advised_request_cores: in_cores(advice.advised.request),
        advised_limit_cores: in_cores(advice.advised.limit),
        patch_request_cores: in_cores(step.request),
        patch_limit_cores: in_cores(step.limit),
        cores_freed: advice.cores_freed,
        history_seconds: history.map_or(0, |history| history.length.as_secs()),
        usage_p95_cores: history.and_then(|history| history.usage_cores),
        burst_p999_cores: history.and_then(|history| history.burst_cores),
        throttled_ratio: history.and_then(throttled),
        demand_hidden: advice.notes.contains(&Note::DemandHidden),
        peak_rps: advice.peak_rps,
        cpu_seconds_per_request: advice.peak_rps.and(slope),
        business_peak: advice.business_peak,
        cores_per_business_unit: advice.business_peak.and(slope),
        managed: advice.notes.contains(&Note::Managed),
        idle_cores: advice.fit.map(|fit| fit.idle_cores),
        r_squared: advice.fit.map(|fit| fit.r_squared),
        busiest_p99_cores: history.and_then(History::regular_cores),
        highest_cores: history.and_then(History::highest_cores),
        notes: text(&notes.join("; ")),
    }
}

/// An owner's name is free text, and a spreadsheet would run one that starts like a formula.
fn no_formula(text: &str) -> String {
    let text = printable(text);
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}

fn row(advice: &Advice) -> Vec<String> {
    let history = advice.history.as_ref();
    let unknown = |text: Option<String>| text.unwrap_or_else(|| "?".to_owned());
    let now = |amount| in_cores(amount).map_or("none".to_owned(), cores);
    let advised = |amount| in_cores(amount).map(cores);
    let (cpu, limit) = (advice.container.cpu, advised(advice.advised.limit));
    let signed = |freed: f64| {
        format!(
            "{}{}",
            if freed < 0.0 { "-" } else { "" },
            cores(freed.abs())
        )
    };
    vec![
        printable(&advice.workload.to_string()),
        printable(&advice.container.name),
        advice.replicas.to_string(),
        format!(
            "{} → {}",
            now(cpu.request),
            unknown(advised(advice.advised.request))
        ),
        format!(
            "{} → {}",
            now(cpu.limit),
            unknown(limit.map(|limit| format!("≥{limit}")))
        ),
        unknown(history.and_then(History::regular_cores).map(cores)),
        unknown(history.and_then(History::highest_cores).map(cores)),
        unknown(history.and_then(|history| history.burst_cores).map(cores)),
        unknown(history.and_then(throttled).map(percent)),
        history.map_or("none".to_owned(), |history| length(history.length)),
        unknown(advice.cores_freed.map(signed)),
    ]
}

fn throttled(history: &History) -> Option<f64> {
    history.throttled.regular
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::model::{Container, WorkloadId};
    use crate::sizing::patch;

    #[test]
    fn a_hostile_name_stays_text_in_every_format() {
        let workload = WorkloadId {
            namespace: "shop".into(),
            kind: "@sum".into(),
            name: "=1+1\nreboot\u{1b}[2J".into(),
        };
        let advice = [Advice {
            notes: vec![Note::ForeignController],
            ..Advice::new(workload, Container::default(), 1)
        }];
        let printed = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            let mut out = Vec::new();
            write(&mut out).unwrap();
            String::from_utf8(out).unwrap()
        };
        assert!(printed(&|out| csv(&advice, out)).contains("\nshop,'@sum,'=1+1\\nreboot"));
        assert!(!printed(&|out| table(&advice, out)).contains('\u{1b}'));
        let script = printed(&|out| patch::script(&advice, &[].into(), &[], out));
        assert!(script.starts_with("# ") && script.lines().count() == 1);
    }
}
