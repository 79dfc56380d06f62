//! A scrape in Prometheus's text and protobuf formats, described in docs/metrics.md.

mod families;
mod histogram;

use std::sync::Arc;

use prometheus::proto::{Metric, MetricFamily};
use prometheus::{Encoder, ProtobufEncoder, TextEncoder};

use crate::model::metrics::Metrics;
use families::{FAMILIES, Family, Source};

/// A whole scrape as text is megabytes, so it is made a few containers at a time, as it is sent.
const CONTAINERS_PER_CHUNK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// Carries native histograms beside the classic buckets.
    Protobuf,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; version=0.0.4; charset=utf-8",
            Self::Protobuf => prometheus::PROTOBUF_FORMAT,
        }
    }
}

pub fn encode(
    metrics: Metrics,
    format: Format,
) -> impl Iterator<Item = prometheus::Result<Vec<u8>>> + Send {
    let metrics = Arc::new(metrics);
    FAMILIES.iter().flat_map(move |family| {
        let parts = parts(family, metrics.clone(), format).filter(|part| !part.is_empty());
        (parts.enumerate()).map(move |(at, part)| chunk(family, part, format, at == 0))
    })
}

fn parts(
    family: &'static Family,
    metrics: Arc<Metrics>,
    format: Format,
) -> impl Iterator<Item = Vec<Metric>> {
    let all = metrics.containers.len().max(1);
    let step = match (format, &family.source) {
        (Format::Text, Source::Container(_)) => CONTAINERS_PER_CHUNK,
        // A protobuf family is one message, and a tenth the size.
        _ => all,
    };
    (0..all)
        .step_by(step)
        .map(move |start| match family.source {
            Source::Node(series) => series(&metrics),
            Source::Container(series) => {
                let containers = metrics.containers.iter().skip(start).take(step);
                let labelled = containers.flat_map(|totals| {
                    let series = series(totals, format).into_iter();
                    series.map(|one| families::labelled(&totals.container, one))
                });
                labelled.collect()
            }
        })
}

fn chunk(
    family: &Family,
    series: Vec<Metric>,
    format: Format,
    is_first: bool,
) -> prometheus::Result<Vec<u8>> {
    let mut message = MetricFamily::new();
    message.set_name(family.name.to_owned());
    message.set_help(family.help.to_owned());
    message.set_field_type(family.kind);
    message.metric = series;

    let mut bytes = Vec::new();
    match format {
        Format::Protobuf => ProtobufEncoder.encode(&[message], &mut bytes)?,
        Format::Text => TextEncoder.encode(&[message], &mut bytes)?,
    }
    if !is_first {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let help_and_type: usize = lines.take(2).map(<[u8]>::len).sum();
        bytes.drain(..help_and_type);
    }
    Ok(bytes)
}
