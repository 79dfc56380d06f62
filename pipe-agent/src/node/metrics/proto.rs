//! The messages of Prometheus's `io.prometheus.client` schema, with the fields that Pipe sends.
//! A scrape is built from them in both formats.

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub struct MetricFamily {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub help: Option<String>,
    #[prost(enumeration = "MetricType", optional, tag = "3")]
    pub kind: Option<i32>,
    #[prost(message, repeated, tag = "4")]
    pub metric: Vec<Metric>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum MetricType {
    Counter = 0,
    Gauge = 1,
    Histogram = 4,
}

/// One series. It has exactly one of `gauge`, `counter` and `histogram`.
#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(message, repeated, tag = "1")]
    pub label: Vec<LabelPair>,
    #[prost(message, optional, tag = "2")]
    pub gauge: Option<Number>,
    #[prost(message, optional, tag = "3")]
    pub counter: Option<Number>,
    #[prost(message, optional, boxed, tag = "7")]
    pub histogram: Option<Box<Histogram>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LabelPair {
    #[prost(string, required, tag = "1")]
    pub name: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

/// The schema's `Gauge` and `Counter`, which are alike as far as Pipe fills them.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Number {
    #[prost(double, required, tag = "1")]
    pub value: f64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Histogram {
    #[prost(uint64, required, tag = "1")]
    pub sample_count: u64,
    #[prost(double, required, tag = "2")]
    pub sample_sum: f64,
    /// The classic buckets. The fields after this one make up the native histogram.
    #[prost(message, repeated, tag = "3")]
    pub bucket: Vec<Bucket>,
    #[prost(sint32, required, tag = "5")]
    pub schema: i32,
    #[prost(double, required, tag = "6")]
    pub zero_threshold: f64,
    #[prost(uint64, required, tag = "7")]
    pub zero_count: u64,
    #[prost(message, repeated, tag = "12")]
    pub positive_span: Vec<BucketSpan>,
    /// Each bucket's count, less that of the bucket before it.
    #[prost(sint64, repeated, packed = "false", tag = "13")]
    pub positive_delta: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Bucket {
    #[prost(uint64, required, tag = "1")]
    pub cumulative_count: u64,
    #[prost(double, required, tag = "2")]
    pub upper_bound: f64,
}

/// A run of neighboring native buckets that are not empty.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct BucketSpan {
    /// From the end of the span before it.
    #[prost(sint32, required, tag = "1")]
    pub offset: i32,
    #[prost(uint32, required, tag = "2")]
    pub length: u32,
}
