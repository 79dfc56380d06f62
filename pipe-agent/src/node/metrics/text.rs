//! Prometheus's text format.

use std::fmt::{Result, Write};

use super::families::{Family, Series};
use super::proto::MetricType;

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

/// Writes the series of one family.
#[derive(Default)]
pub struct Writer {
    pub text: String,
    /// A family's histograms share their bounds, and a float is slow to print. Each is here with
    /// the text from it to the count.
    bounds: Vec<(f64, String)>,
    labels: String,
}

impl Writer {
    /// Every series has at least one label.
    pub fn write_series(&mut self, name: &str, series: &Series) -> Result {
        let Self {
            text,
            bounds,
            labels,
        } = self;
        spell(series.labels(), labels);
        let series = &series.metric;
        if let Some(number) = series.gauge.or(series.counter) {
            text.extend([name, "{", labels, "} "]);
            writeln!(text, "{}", number.value)?;
        }
        let Some(histogram) = &series.histogram else {
            return Ok(());
        };
        let of_series = histogram.bucket.iter().map(|it| it.upper_bound);
        if !of_series.clone().eq(bounds.iter().map(|it| it.0)) {
            *bounds = Vec::from_iter(of_series.map(|bound| (bound, format!("{bound}\"}} "))));
        }
        let start = format!("{name}_bucket{{{labels},le=\"");
        for (bucket, (_, bound)) in histogram.bucket.iter().zip(&*bounds) {
            text.push_str(&start);
            text.push_str(bound);
            text.push_str(itoa::Buffer::new().format(bucket.cumulative_count));
            text.push('\n');
        }
        let (sum, count) = (histogram.sample_sum, histogram.sample_count);
        writeln!(text, "{start}+Inf\"}} {count}")?;
        writeln!(text, "{name}_sum{{{labels}}} {sum}")?;
        writeln!(text, "{name}_count{{{labels}}} {count}")
    }
}

fn spell<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>, text: &mut String) {
    text.clear();
    labels.for_each(|(name, value)| {
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        let mut rest = value;
        while let Some(at) = memchr::memchr3(b'\\', b'"', b'\n', rest.as_bytes()) {
            let escaped = rest[at..=at].replace('\n', "n");
            text.extend([&rest[..at], "\\", &escaped]);
            rest = &rest[at + 1..];
        }
        text.extend([rest, "\""]);
    });
}
