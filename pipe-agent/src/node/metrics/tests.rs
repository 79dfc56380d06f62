//! Scrapes of made-up nodes. `INSTA_UPDATE=always` rewrites the golden one.

use pipe_core::fixtures::{counted, host, named, ran, second, small_node};
use pipe_core::model::sample::Sample;
use prost::Message;

use super::proto::{Histogram, MetricFamily};
use super::{Format, encode};

fn families(mut bytes: &[u8]) -> Vec<MetricFamily> {
    let next =
        || (!bytes.is_empty()).then(|| Message::decode_length_delimited(&mut bytes).unwrap());
    std::iter::from_fn(next).collect()
}

fn scraped(samples: Vec<Sample>, format: Format) -> Vec<u8> {
    let mut metrics = counted(samples).scrape();
    metrics.agent_errors.insert("limit", 2);
    encode(metrics, format).flatten().collect()
}

#[test]
fn golden_scrape() {
    let text = String::from_utf8(scraped(small_node(), Format::Text)).unwrap();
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
fn a_container_has_at_most_95_classic_and_25_native_series() {
    let text = String::from_utf8(scraped(crowd(), Format::Text)).unwrap();
    let classic = text.lines().filter(|line| line.contains("pod=\"w40-0\""));
    assert_eq!(classic.count(), 93);
    let types: Vec<_> = text.lines().filter(|it| it.starts_with("# TYPE")).collect();
    assert_eq!(types.len(), 18, "a family is announced once: {types:?}");

    let families = families(&scraped(crowd(), Format::Protobuf));
    let native = (families.iter().flat_map(|family| &family.metric))
        .filter(|series| series.label.iter().any(|label| label.value == "w40-0"));
    assert_eq!((native.count(), families.len()), (24, 18));
}

/// The upper bound and count of each native bucket, as Prometheus works them out.
fn native_buckets(histogram: &Histogram) -> Vec<(f64, u64)> {
    let per_doubling = f64::from(1 << histogram.schema);
    let mut buckets = vec![(histogram.zero_threshold, histogram.zero_count)];
    let mut deltas = histogram.positive_delta.iter();
    let (mut index, mut count) = (0, 0);
    for span in &histogram.positive_span {
        index += span.offset;
        for _ in 0..span.length {
            count += deltas.next().unwrap();
            buckets.push(((f64::from(index) / per_doubling).exp2(), count as u64));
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
            assert_eq!(up_to(f64::INFINITY), histogram.sample_count);
            for classic in &histogram.bucket {
                let index = classic.upper_bound.log2() * 8.0;
                assert!((index - index.round()).abs() < 1e-9);
                assert_eq!(up_to(classic.upper_bound), classic.cumulative_count);
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 2 * 61);
}
