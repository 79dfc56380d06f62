//! A scrape in Prometheus's text and protobuf formats, described in docs/metrics.md.

mod families;
mod histogram;

use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::proto::{Metric, MetricFamily};
use protobuf::{CodedOutputStream, Message};

use crate::model::metrics::Metrics;
use families::{FAMILIES, Family, Source};

/// A whole scrape is megabytes, so it is made a few containers at a time, as it is sent.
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

type Chunk = prometheus::Result<Vec<u8>>;

pub fn encode(metrics: Metrics, format: Format) -> impl Iterator<Item = Chunk> + Send {
    let metrics = Arc::new(metrics);
    FAMILIES.iter().flat_map(move |family| {
        let parts = parts(family, metrics.clone(), format);
        let chunks: Box<dyn Iterator<Item = Chunk> + Send> = match format {
            Format::Text => Box::new(parts.enumerate().map(|(at, part)| text(part, at == 0))),
            Format::Protobuf => Box::new(message(parts).transpose().into_iter()),
        };
        chunks
    })
}

/// The family several times over, each with some of its series and none without any.
fn parts(
    family: &'static Family,
    metrics: Arc<Metrics>,
    format: Format,
) -> impl Iterator<Item = MetricFamily> {
    let count = match family.source {
        Source::Node(_) => 1,
        Source::Container(_) => metrics.containers.len(),
    };
    let series = move |start| -> Vec<Metric> {
        match family.source {
            Source::Node(series) => series(&metrics),
            Source::Container(series) => (metrics.containers[start..].iter())
                .take(CONTAINERS_PER_CHUNK)
                .flat_map(|totals| {
                    let series = series(totals, format).into_iter();
                    series.map(|one| families::labelled(&totals.container, one))
                })
                .collect(),
        }
    };
    let parts = (0..count).step_by(CONTAINERS_PER_CHUNK).map(series);
    parts.filter(|series| !series.is_empty()).map(|series| {
        let mut part = MetricFamily::new();
        part.set_name(family.name.to_owned());
        part.set_help(family.help.to_owned());
        part.set_field_type(family.kind);
        part.metric = series;
        part
    })
}

fn text(part: MetricFamily, is_first: bool) -> Chunk {
    let mut bytes = TextEncoder.encode_to_string(&[part])?.into_bytes();
    if !is_first {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let help_and_type: usize = lines.take(2).map(<[u8]>::len).sum();
        bytes.drain(..help_and_type);
    }
    Ok(bytes)
}

/// One length-delimited message. In protobuf, messages written back to back read as their merger.
fn message(parts: impl Iterator<Item = MetricFamily>) -> prometheus::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    for mut part in parts {
        if !bytes.is_empty() {
            (part.name, part.help, part.type_) = (None, None, None);
        }
        part.write_to_vec(&mut bytes)?;
    }
    if bytes.is_empty() {
        return Ok(None);
    }
    let length = encoded(|out| out.write_raw_varint64(bytes.len() as u64));
    bytes.splice(..0, length);
    Ok(Some(bytes))
}

fn encoded(write: impl FnOnce(&mut CodedOutputStream) -> protobuf::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut out = CodedOutputStream::vec(&mut bytes);
    write(&mut out)
        .and_then(|()| out.flush())
        .expect("writing to memory cannot fail");
    drop(out);
    bytes
}
