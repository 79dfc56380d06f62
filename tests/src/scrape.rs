//! Prometheus's text format, parsed.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Cgroup, Schedstat};

#[derive(Debug)]
pub struct Scrape {
    pub text: String,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Scrape {
    pub fn parse(text: String) -> Self {
        let series = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| Series::parse(line).unwrap_or_else(|| panic!("malformed line {line:?}")))
            .collect();
        Self { text, series }
    }

    /// The series of that name that have all these labels, and perhaps more.
    pub fn select(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Series> {
        let wanted = |series: &&Series| {
            series.name == name
                && labels
                    .iter()
                    .all(|&(key, value)| series.label(key) == value)
        };
        self.series.iter().filter(wanted).collect()
    }

    /// 0 if nothing matches.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let matching = self.select(name, labels);
        matching.iter().fold(0.0, |sum, series| sum + series.value)
    }

    /// The value of the one series that matches, if it exists.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let found = self.select(name, labels);
        assert!(found.len() <= 1, "several series match: {found:?}");
        found.first().map(|series| series.value)
    }

    /// The sum for a cgroup that is labelled by its path.
    pub fn of(&self, cgroup: &Cgroup, name: &str) -> f64 {
        self.sum(name, &[("cgroup", &cgroup.path())])
    }

    /// The waiting and the CPU time of the series with these labels, in the kernel's terms.
    pub fn schedstat(&self, labels: &[(&str, &str)]) -> Schedstat {
        let seconds = |name| Duration::from_secs_f64(self.sum(name, labels));
        Schedstat {
            cpu: seconds("pipe_cpu_usage_seconds_total"),
            wait: seconds("pipe_runqueue_latency_seconds_sum"),
            count: self.sum("pipe_runqueue_latency_seconds_count", labels) as u64,
        }
    }

    /// The count of losses is the whole node's, where a stray thread's switches may go unseen. A
    /// fault under a test's load would lose hundreds.
    #[track_caller]
    pub fn assert_totals_kept(&self) {
        let lost = self.lost_totals();
        println!("measured: lost from the totals: {lost}");
        assert!(lost <= 3.0, "{lost} events were lost from the totals");
    }

    /// How many events were lost from the totals, and not only from their detail.
    fn lost_totals(&self) -> f64 {
        let losses = self.select("pipe_lost_events_total", &[]).into_iter();
        let totals = losses.filter(|series| series.label("reason").starts_with("totals"));
        totals.map(|series| series.value).sum()
    }
}

impl Series {
    /// Empty if absent, as in PromQL.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (identity, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = identity.split_once('{').unwrap_or((identity, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (key, quoted) = rest.split_once("=\"")?;
            let (text, after) = unquote(quoted)?;
            labels.insert(key.to_owned(), text);
            rest = after.trim_start_matches(',');
        }
        Some(Self {
            name: name.to_owned(),
            labels,
            value: value.parse().ok()?,
        })
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut chars = quoted.chars();
    loop {
        text.push(match chars.next()? {
            '"' => return Some((text, chars.as_str())),
            '\\' => match chars.next()? {
                'n' => '\n',
                escaped @ ('\\' | '"') => escaped,
                _ => return None,
            },
            plain => plain,
        });
    }
}
