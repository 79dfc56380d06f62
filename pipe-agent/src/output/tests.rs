//! Golden outputs of one small node. `INSTA_UPDATE=always` rewrites them.

use std::collections::HashMap;

use prometheus::proto::MetricFamily;
use protobuf::{CodedInputStream, UnknownValueRef};

use super::prometheus::{Format, encode};
use super::{json, table};
use crate::analysis::report::report;
use crate::engine::tests::{counted, host, ms, named, ran, second, snapshot};
use crate::model::filter::Filter;
use crate::model::report::Report;
use crate::model::sample::{Loss, Sample};

const ODD: &str = "/odd \"name\" \\ \u{1b}[2J";

fn scene() -> Vec<Sample> {
    let mut sample = second()
        .describing(1, named("cart-0", 1).limited_to(0.3).requesting(250))
        .describing(2, host(ODD))
        .with(ran(1, 300).frozen(69, 1, 1).behind(2, 10))
        .with(
            ran(2, 0)
                .in_slices([100, 100, 0, 0, 0, 0, 0, 0, 0, 40])
                .woken_in(1),
        );
    sample.losses = vec![(Loss::RingFull, 3)];
    sample.node_cpu.busy = ms(5400);
    sample.lasting(10)
}

fn printed(write: fn(&Report, &mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    let report = report(&[snapshot(scene(), &[0.2, 0.5])], &Filter::default());
    write(&report, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn scraped(samples: Vec<Sample>, format: Format) -> Vec<u8> {
    let chunks = encode(counted(samples).scrape(), format);
    chunks.flat_map(Result::unwrap).collect()
}

fn families(bytes: &[u8]) -> Vec<MetricFamily> {
    let mut input = CodedInputStream::from_bytes(bytes);
    let next = || (!input.eof().unwrap()).then(|| input.read_message().unwrap());
    std::iter::from_fn(next).collect()
}

#[test]
fn golden_table() {
    let text = printed(table::write);
    assert!(text.lines().all(|line| line.chars().count() <= 100));
    insta::assert_snapshot!(text);
}

#[test]
fn golden_json() {
    insta::assert_snapshot!(printed(json::write));
}

#[test]
fn golden_scrape() {
    let text = String::from_utf8(scraped(scene(), Format::Text)).unwrap();
    insta::assert_snapshot!(text.replace('\u{1b}', "<ESC>"));
}

/// Forty pods, each delayed by an ever worse culprit, so that every place for one is taken.
fn crowd() -> Vec<Sample> {
    let pod = |id: u64| named(&format!("w{id}-0"), id).limited_to(1.0).requesting(1);
    let start = (1..=40).fold(second(), |sample, id| sample.describing(id, pod(id)));
    let wave = |hog: u64| {
        let delay = |sample: Sample, id| sample.with(ran(id, 5).behind(hog, 10 << hog));
        (1..=40).fold(second(), delay)
    };
    [start].into_iter().chain((1..=12).map(wave)).collect()
}

#[test]
fn a_container_has_at_most_80_classic_and_25_native_series() {
    let text = String::from_utf8(scraped(crowd(), Format::Text)).unwrap();
    let classic = text.lines().filter(|line| line.contains("pod=\"w40-0\""));
    assert_eq!(classic.count(), 78);
    let types: Vec<_> = text.lines().filter(|it| it.starts_with("# TYPE")).collect();
    assert_eq!(types.len(), 15, "a family is announced once: {types:?}");

    let families = families(&scraped(crowd(), Format::Protobuf));
    let native = (families.iter().flat_map(|family| &family.metric))
        .filter(|series| series.label.iter().any(|label| label.value() == "w40-0"));
    assert_eq!((native.count(), families.len()), (22, 15));
}

/// The upper bound and count of each native bucket, as Prometheus works them out.
fn native_buckets(histogram: &prometheus::proto::Histogram) -> Vec<(f64, u64)> {
    let mut fields = HashMap::<_, Vec<_>>::new();
    for (number, value) in histogram.special_fields.unknown_fields() {
        fields.entry(number).or_default().push(value);
    }
    let word = |value: &UnknownValueRef| match *value {
        UnknownValueRef::Varint(word) | UnknownValueRef::Fixed64(word) => word,
        _ => panic!("not a number"),
    };
    let signed = |word: u64| (word >> 1) as i64 ^ -((word & 1) as i64);
    let per_doubling = f64::from(1 << signed(word(&fields[&5][0])));
    let mut buckets = vec![(f64::from_bits(word(&fields[&6][0])), word(&fields[&7][0]))];

    let mut deltas = fields.remove(&13).unwrap_or_default().into_iter();
    let (mut index, mut count) = (0, 0);
    for span in fields.remove(&12).unwrap_or_default() {
        let UnknownValueRef::LengthDelimited(span) = span else {
            panic!("not a span");
        };
        let mut span = CodedInputStream::from_bytes(span);
        let [8, offset, 16, length] = [(); 4].map(|()| span.read_raw_varint64().unwrap()) else {
            panic!("not a span");
        };
        index += signed(offset);
        for _ in 0..length {
            count += signed(word(&deltas.next().unwrap()));
            buckets.push(((index as f64 / per_doubling).exp2(), count as u64));
            index += 1;
        }
    }
    buckets
}

#[test]
fn classic_bounds_are_native_bounds_and_count_the_same() {
    let spread = (0..200).fold(ran(1, 0), |waits, n| waits.woken_in(n * n / 4));
    let busy = spread.in_slices([0, 1, 3, 9, 27, 50, 100, 101, 729, 9000]);
    let sample = second()
        .describing(1, host("/a"))
        .with(busy.frozen(69, 2, 2));

    let mut compared = 0;
    for family in &families(&scraped(vec![sample], Format::Protobuf)) {
        for histogram in family.metric.iter().filter_map(|it| it.histogram.as_ref()) {
            let native = native_buckets(histogram);
            let up_to = |bound: f64| -> u64 {
                let below = native.iter().filter(|(upper, _)| *upper <= bound);
                below.map(|(_, count)| count).sum()
            };
            assert_eq!(up_to(f64::INFINITY), histogram.get_sample_count());
            for classic in &histogram.bucket {
                let index = classic.upper_bound().log2() * 8.0;
                assert!((index - index.round()).abs() < 1e-9);
                assert_eq!(up_to(classic.upper_bound()), classic.cumulative_count());
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 2 * 50);
}
