//! Advice on requests and limits: as a table, JSON, CSV or patches. docs/advise.md has the fields.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use pipe_view::text::{columns, cores, percent, printable};
use serde::Serialize;
use serde_json::{Value, json};

use super::advice::{Advice, Note};
use super::fit::{MIN_POINTS, MIN_R_SQUARED, NoFit};
use crate::cluster::model::Role;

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
    let header = "WORKLOAD,CONTAINER,PODS,REQUEST,LIMIT,USED,BURSTS,THROTTLED,HISTORY,FREED";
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

/// A shell script with one `kubectl patch` for each workload. `flags` say which cluster.
pub fn patches(advice: &[Advice], flags: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut specs: BTreeMap<_, BTreeMap<_, Vec<Value>>> = BTreeMap::new();
    for each in advice {
        let name = &each.container.name;
        for note in &each.notes {
            let comment = format!("{} {name}: {}", each.workload, sentence(note));
            writeln!(out, "# {}", printable(&comment))?;
        }
        let Some(step) = each.step else {
            continue;
        };
        let mut resources = json!({});
        for (field, amount) in [("requests", step.request), ("limits", step.limit)] {
            if let Some(millicores) = amount {
                resources[field] = json!({"cpu": format!("{millicores}m")});
            }
        }
        let list = match each.container.role {
            Role::Main => "containers",
            Role::Sidecar | Role::Init => "initContainers",
        };
        let containers = specs.entry(&each.workload).or_default().entry(list);
        (containers.or_default()).push(json!({"name": name, "resources": resources}));
    }
    for (workload, spec) in specs {
        let patch = json!({"spec": {"template": {"spec": spec}}}).to_string();
        let target = format!("{}/{}", workload.kind, workload.name);
        let words = ["kubectl", "patch", &target, "-n", &workload.namespace].into_iter();
        let words = words.chain(flags.iter().map(String::as_str));
        let line = shell_words::join(words.chain(["--patch", &patch]));
        writeln!(out, "{line}")?;
    }
    Ok(())
}

fn total_freed(advice: &[Advice]) -> f64 {
    // An autoscaler would answer a lower request with more replicas.
    let is_autoscaled = |it: &Advice| {
        it.notes
            .iter()
            .any(|note| matches!(note, Note::Autoscaled(_)))
    };
    let freed = (advice.iter().filter(|it| !is_autoscaled(it))).filter_map(Advice::cores_freed);
    (freed.fold(0.0, |sum, cores| sum + cores) * 1000.0).round() / 1000.0
}

fn in_cores(millicores: Option<i64>) -> Option<f64> {
    millicores.map(|millicores| millicores as f64 / 1000.0)
}

fn record(advice: &Advice, text: fn(&str) -> String) -> Record {
    let (history, step) = (advice.history.as_ref(), advice.step.unwrap_or_default());
    let notes: Vec<_> = advice.notes.iter().map(sentence).collect();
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
        cores_freed: advice.cores_freed(),
        history_seconds: history.map_or(0, |history| history.length.as_secs()),
        usage_p95_cores: history.map(|history| history.usage_cores),
        burst_p999_cores: history.and_then(|history| history.burst_cores),
        throttled_ratio: history.map(|history| history.throttled),
        demand_hidden: advice.notes.contains(&Note::DemandHidden),
        peak_rps: advice.peak_rps,
        cpu_seconds_per_request: advice.fit.map(|fit| fit.cpu_seconds_per_request),
        idle_cores: advice.fit.map(|fit| fit.idle_cores),
        r_squared: advice.fit.map(|fit| fit.r_squared),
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
        unknown(history.map(|history| cores(history.usage_cores))),
        unknown(history.and_then(|history| history.burst_cores).map(cores)),
        unknown(history.map(|history| percent(history.throttled))),
        history.map_or("none".to_owned(), |history| length(history.length)),
        unknown(advice.cores_freed().map(signed)),
    ]
}

fn length(length: Duration) -> String {
    match length.as_secs_f64() / 3600.0 {
        hours @ 48.0.. => format!("{:.1}d", hours / 24.0),
        hours @ 1.0.. => format!("{hours:.0}h"),
        hours => format!("{:.0}m", hours * 60.0),
    }
}

fn sentence(note: &Note) -> String {
    match note {
        Note::ShortHistory { needed } => {
            format!(
                "no advice: too little history, {} is needed",
                length(*needed)
            )
        }
        Note::NoFit(NoFit::FewPoints(points)) => format!(
            "no advice: too little history of the request rate, {points} points where \
             {MIN_POINTS} are needed (check --rps-query)"
        ),
        Note::NoFit(NoFit::Poor { r_squared }) => format!(
            "no advice: poor fit of CPU against the request rate, R-squared {r_squared:.2} where \
             {MIN_R_SQUARED} is needed"
        ),
        Note::Extrapolated { times } => {
            format!("the peak is {times:.1} times the highest rate seen, so test it under load")
        }
        Note::BelowWhatWasSeen { times } => {
            format!(
                "the peak is only {times:.2} of the highest rate seen, so check it before you patch"
            )
        }
        Note::Autoscaled(name) => {
            format!("no patch: {name} steers it by CPU, and would act on a new request")
        }
        Note::NoBursts => "no limit advised: its bursts were not recorded".into(),
        Note::DemandHidden => "its limit hid the demand, so raise it and ask again".into(),
        Note::Guaranteed => "it is Guaranteed, so its request must equal its limit".into(),
        Note::BestEffort => "no patch: a request would end its BestEffort class".into(),
        Note::ForeignController => "no patch: change it in the resource that owns it".into(),
        Note::NotFromTemplate => {
            "no patch: its CPU settings do not come from its container's template alone".into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::model::{Allowance, Container, WorkloadId};

    #[test]
    fn a_hostile_name_stays_text_in_every_format() {
        let advice = [Advice {
            workload: WorkloadId {
                namespace: "shop".into(),
                kind: "@sum".into(),
                name: "=1+1\nreboot\u{1b}[2J".into(),
            },
            container: Container::default(),
            replicas: 1,
            history: None,
            peak_rps: None,
            fit: None,
            advised: Allowance::default(),
            step: None,
            notes: vec![Note::ForeignController],
        }];
        let printed = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            let mut out = Vec::new();
            write(&mut out).unwrap();
            String::from_utf8(out).unwrap()
        };
        assert!(printed(&|out| csv(&advice, out)).contains("\nshop,'@sum,'=1+1\\nreboot"));
        assert!(!printed(&|out| table(&advice, out)).contains('\u{1b}'));
        let script = printed(&|out| patches(&advice, &[], out));
        assert!(script.starts_with("# ") && script.lines().count() == 1);
    }
}
