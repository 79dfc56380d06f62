//! One histogram with both classic and native buckets.

use prometheus::proto::{Bucket, Histogram, Metric};
use protobuf::{UnknownFields, UnknownValue};

use super::{Format, encoded};
use crate::model::counts::Counts;
use crate::model::metrics::Scale;

/// The classic bounds are powers of two, so each is a native bound too and no count is split.
/// There are 50 in all, which keeps a container within 80 series.
pub struct Layout {
    scale: Scale,
    classic_powers: &'static [f64],
}

/// From 15 µs to 4 s.
pub const WAITS: Layout = Layout {
    scale: Scale::SECONDS,
    classic_powers: &[
        -16., -14., -12., -11., -10., -9., -8., -7., -6., -5., -4., -3., -2., -1., 0., 2.,
    ],
};

/// From 1 ms to 1 s, finest where the default period of 100 ms puts most episodes.
pub const EPISODES: Layout = Layout {
    scale: Scale::SECONDS,
    classic_powers: &[
        -10., -9., -8., -7., -6., -5., -4.5, -4., -3.5, -3., -2., -1., 0.,
    ],
};

/// From 0.016 to 64 cores, finest where limits are usually set.
pub const BURSTS: Layout = Layout {
    scale: Scale::CORES,
    classic_powers: &[
        -6., -5., -4., -3., -2.5, -2., -1.5, -1., -0.5, 0., 0.5, 1., 1.5, 2., 2.5, 3., 3.5, 4.,
        4.5, 5., 6.,
    ],
};

/// The fields of `io.prometheus.client.Histogram` that the `prometheus` crate does not know yet.
mod field {
    pub const SCHEMA: u32 = 5;
    pub const ZERO_THRESHOLD: u32 = 6;
    pub const ZERO_COUNT: u32 = 7;
    pub const POSITIVE_SPAN: u32 = 12;
    pub const POSITIVE_DELTA: u32 = 13;

    pub const SPAN_OFFSET: u32 = 1;
    pub const SPAN_LENGTH: u32 = 2;
}

impl Layout {
    pub fn histogram(&self, counts: &Counts, sum: f64, format: Format) -> Metric {
        let mut histogram = Histogram::new();
        histogram.set_sample_count(counts.total());
        histogram.set_sample_sum(sum);
        histogram.bucket = self.classic(counts);
        if format == Format::Protobuf {
            self.add_native(counts, histogram.special_fields.mut_unknown_fields());
        }
        let mut metric = Metric::new();
        metric.histogram = Some(histogram).into();
        metric
    }

    fn classic(&self, counts: &Counts) -> Vec<Bucket> {
        let mut counts = counts.iter().peekable();
        let mut below = 0;
        let buckets = self.classic_powers.iter().map(|&power| {
            let last = self.scale.bucket_at(power);
            while let Some((_, count)) = counts.next_if(|&(bucket, _)| bucket <= last) {
                below += count;
            }
            let mut bucket = Bucket::new();
            bucket.set_upper_bound(power.exp2());
            bucket.set_cumulative_count(below);
            bucket
        });
        buckets.collect()
    }

    fn add_native(&self, counts: &Counts, fields: &mut UnknownFields) {
        let (zero, positive): (Vec<_>, Vec<_>) = counts.iter().partition(|&(at, _)| at == 0);
        fields.add_value(field::SCHEMA, UnknownValue::sint32(Scale::SCHEMA as i32));
        let threshold = UnknownValue::double(self.scale.zero_threshold());
        fields.add_value(field::ZERO_THRESHOLD, threshold);
        fields.add_varint(field::ZERO_COUNT, zero.first().map_or(0, |zero| zero.1));

        let mut previous_end = 0;
        for run in positive.chunk_by(|a, b| a.0 + 1 == b.0) {
            let start = self.scale.native_index(run[0].0);
            let span = encoded(|out| {
                out.write_sint32(field::SPAN_OFFSET, start - previous_end)?;
                out.write_uint32(field::SPAN_LENGTH, run.len() as u32)
            });
            fields.add_length_delimited(field::POSITIVE_SPAN, span);
            previous_end = start + run.len() as i32;
        }
        let mut previous = 0;
        for (_, count) in positive {
            let delta = UnknownValue::sint64(count as i64 - previous);
            fields.add_value(field::POSITIVE_DELTA, delta);
            previous = count as i64;
        }
    }
}
