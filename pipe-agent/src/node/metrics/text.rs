//! Prometheus's text format.

use std::fmt::{Result, Write};

use super::families::Family;
use super::proto::{LabelPair, Metric, MetricType};

pub fn write_heading(
    out: &mut String,
    Family {
        name, help, kind, ..
    }: &Family,
) -> Result {
    let kind = match kind {
        MetricType::Counter => "counter",
        MetricType::Gauge => "gauge",
        MetricType::Histogram => "histogram",
    };
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")
}

/// Every series has at least one label.
pub fn write_series(out: &mut String, name: &str, series: &Metric) -> Result {
    let labels = labels(&series.label);
    if let Some(number) = series.gauge.or(series.counter) {
        writeln!(out, "{name}{{{labels}}} {}", number.value)?;
    }
    if let Some(histogram) = &series.histogram {
        for bucket in &histogram.bucket {
            let (bound, count) = (bucket.upper_bound, bucket.cumulative_count);
            writeln!(out, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
        }
        let (sum, count) = (histogram.sample_sum, histogram.sample_count);
        writeln!(out, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}")?;
        writeln!(out, "{name}_sum{{{labels}}} {sum}")?;
        writeln!(out, "{name}_count{{{labels}}} {count}")?;
    }
    Ok(())
}

fn labels(labels: &[LabelPair]) -> String {
    let mut text = String::new();
    for LabelPair { name, value } in labels {
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                _ => text.push(character),
            }
        }
        text.push('"');
    }
    text
}
