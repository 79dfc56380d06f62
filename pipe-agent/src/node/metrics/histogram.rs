//! One histogram with both classic and native buckets.

use pipe_core::model::counts::Counts;
use pipe_core::model::scale::Scale;

use super::format::Format;
use super::proto::{Bucket, BucketSpan, Histogram, Metric};

/// The classic bounds are powers of two, so each is a native bound too and no count is split.
/// There are 61 in all, which keeps a container within 95 series.
pub struct Layout {
    scale: Scale,
    classic_powers: &'static [f64],
}

/// From 1 ms to 1 s, finest around the default budget of 5 ms and the default period's freezes.
pub const STALLS: Layout = Layout {
    scale: Scale::SECONDS,
    classic_powers: &[-10., -8., -7.625, -7., -6., -5., -4.5, -4., -3.25, -2., 0.],
};

/// From 15 µs to 4 s.
pub const WAITS: Layout = Layout {
    scale: Scale::SECONDS,
    classic_powers: &[
        -16., -14., -12., -11., -10., -9., -8., -7., -6., -5., -4., -3., -2., -1., 0., 2.,
    ],
};

/// From 4 µs to 16 ms. They come on top of the 61, and only with `--wakeups`.
pub const WAKEUP_DELAYS: Layout = Layout {
    scale: Scale::SECONDS,
    classic_powers: &[-18., -16., -15., -14., -13., -12., -10., -8., -6.],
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

impl Layout {
    pub fn histogram(&self, counts: &Counts, sum: f64, format: Format) -> Metric {
        let mut histogram = Histogram {
            sample_count: counts.total(),
            sample_sum: sum,
            bucket: self.classic(counts),
            ..Histogram::default()
        };
        if format == Format::Protobuf {
            self.add_native(counts, &mut histogram);
        }
        Metric {
            histogram: Some(Box::new(histogram)),
            ..Metric::default()
        }
    }

    fn classic(&self, counts: &Counts) -> Vec<Bucket> {
        let mut counts = counts.iter().peekable();
        let mut below = 0;
        let buckets = self.classic_powers.iter().map(|&power| {
            let last = self.scale.bucket_at(power);
            while let Some((_, count)) = counts.next_if(|&(bucket, _)| bucket <= last) {
                below += count;
            }
            Bucket {
                cumulative_count: below,
                upper_bound: power.exp2(),
            }
        });
        buckets.collect()
    }

    fn add_native(&self, counts: &Counts, histogram: &mut Histogram) {
        let (zero, positive): (Vec<_>, Vec<_>) = counts.iter().partition(|&(at, _)| at == 0);
        histogram.schema = Scale::SCHEMA as i32;
        histogram.zero_threshold = self.scale.zero_threshold();
        histogram.zero_count = zero.first().map_or(0, |zero| zero.1);

        let mut previous_end = 0;
        for run in positive.chunk_by(|a, b| a.0 + 1 == b.0) {
            let start = self.scale.native_index(run[0].0);
            histogram.positive_span.push(BucketSpan {
                offset: start - previous_end,
                length: run.len() as u32,
            });
            previous_end = start + run.len() as i32;
        }
        let mut previous = 0;
        for (_, count) in positive {
            histogram.positive_delta.push(count as i64 - previous);
            previous = count as i64;
        }
    }
}
