//! A row's actions and trials as JSON.

use pipe_core::model::action;
use pipe_core::model::node::Node;
use pipe_core::model::report::Finding;
use pipe_core::model::trial::{self, Outlook};
use serde::Serialize;

use crate::advice::{Write, command, summary, writes};
use crate::text::seconds;

#[derive(Serialize)]
pub struct Action<'a> {
    kind: &'static str,
    summary: String,
    writes: Vec<Write<'a>>,
    command: Option<String>,
    expected_wait_ratio: Option<f64>,
    expected_stall_p99_seconds: Option<f64>,
    costs: Vec<Cost<'a>>,
}

#[derive(Serialize)]
struct Cost<'a> {
    name: String,
    cgroup: &'a str,
    wait_ratio: f64,
    expected_wait_ratio: f64,
}

impl<'a> Action<'a> {
    pub fn new(action: &'a action::Action, finding: &Finding, node: &Node) -> Self {
        let costs = action.costs.iter().map(|cost| Cost {
            name: cost.container.label(),
            cgroup: &cost.container.cgroup,
            wait_ratio: rounded(cost.wait_ratio),
            expected_wait_ratio: rounded(cost.expected_wait_ratio),
        });
        Self {
            kind: action.kind.name(),
            summary: summary(action, finding),
            writes: writes(action, node),
            command: command(action, node),
            expected_wait_ratio: action.expected.map(|it| rounded(it.wait_ratio)),
            expected_stall_p99_seconds: action.expected.map(|it| seconds(it.stall_p99)),
            costs: costs.collect(),
        }
    }
}

/// A trial that is a plain limit.
#[derive(Serialize)]
pub struct WhatIf {
    limit_cores: f64,
    #[serde(flatten)]
    figures: Figures,
}

impl WhatIf {
    pub fn new((trial, outlook): (&trial::Trial, &Outlook)) -> Option<Self> {
        Some(Self {
            limit_cores: trial.plain_limit()?,
            figures: Figures::new(outlook),
        })
    }
}

/// Any other trial.
#[derive(Serialize)]
pub struct Trial<'a> {
    trial: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

impl<'a> Trial<'a> {
    pub fn new((trial, outlook): (&'a trial::Trial, &Outlook)) -> Option<Self> {
        trial.plain_limit().is_none().then(|| Self {
            trial: &trial.text,
            figures: Figures::new(outlook),
        })
    }
}

#[derive(Serialize)]
struct Figures {
    throttled_period_ratio: Option<f64>,
    lower_bound: bool,
    throttled_period_ratio_at_most: Option<f64>,
    wait_ratio: Option<f64>,
    stall_p99_seconds: Option<f64>,
}

impl Figures {
    fn new(outlook: &Outlook) -> Self {
        let (least, lower_bound, forecast) = match *outlook {
            Outlook::Expected(it) => (Some(it.throttled_period_ratio), false, Some(it)),
            Outlook::AtWorst(it) => (Some(0.0), true, Some(it)),
            Outlook::Replayed {
                throttled_period_ratio,
                is_lower_bound,
            } => (Some(throttled_period_ratio), is_lower_bound, None),
            Outlook::Unknown => (None, false, None),
        };
        let at_worst = forecast.filter(|_| lower_bound);
        Self {
            throttled_period_ratio: least,
            lower_bound,
            throttled_period_ratio_at_most: at_worst.map(|it| rounded(it.throttled_period_ratio)),
            wait_ratio: forecast.map(|it| rounded(it.wait_ratio)),
            stall_p99_seconds: forecast.map(|it| seconds(it.stall_p99)),
        }
    }
}

/// A forecast is good to a few points at best.
fn rounded(ratio: f64) -> f64 {
    (ratio * 1000.0).round() / 1000.0
}
