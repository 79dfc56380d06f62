//! A gzipped `profile.proto`, as `go tool pprof` reads it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::contents::Contents;
use crate::text::printable;

pub fn write(contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::default();
    // The format wants the empty string first.
    let [_, kind, unit] = ["", "samples", "count"].map(|it| builder.string(it));
    for (row, stack, samples) in super::all(contents) {
        let labels = [
            ("row", &*row),
            ("period", super::period(stack)),
            ("process", &stack.name.process),
            ("thread", &stack.name.thread),
        ];
        let labels = labels.map(|(key, value)| Label {
            key: builder.string(key),
            value: builder.string(value),
        });
        let innermost_first = stack.frames.iter().rev();
        let sample = Sample {
            locations: innermost_first.map(|it| builder.location(it)).collect(),
            values: vec![samples],
            labels: labels.into(),
        };
        builder.profile.samples.push(sample);
    }

    let started_at = contents.report.started_at.duration_since(UNIX_EPOCH);
    let profile = Profile {
        sample_types: vec![ValueType { kind, unit }],
        started_at_nanoseconds: started_at.unwrap_or_default().as_nanos() as u64,
        duration_nanoseconds: contents.report.duration.as_nanos() as u64,
        ..builder.profile
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, u64>,
    /// By their function's name. Each function has one location, and the same id.
    locations: HashMap<u64, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        let strings = &mut self.profile.strings;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            // pprof prints names to a terminal as they are.
            strings.push(printable(text));
            strings.len() as u64 - 1
        })
    }

    fn location(&mut self, function: &str) -> u64 {
        let (name, id) = (self.string(function), self.locations.len() as u64 + 1);
        *self.locations.entry(name).or_insert_with(|| {
            let lines = vec![Line { function: id }];
            self.profile.functions.push(Function { id, name });
            self.profile.locations.push(Location { id, lines });
            id
        })
    }
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// Every other string is an index into these.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    started_at_nanoseconds: u64,
    #[prost(uint64, tag = "10")]
    duration_nanoseconds: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    value: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}
