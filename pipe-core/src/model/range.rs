//! Stretches of time, and the part of a recording that `--from` and `--to` ask for.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const DAY: Duration = Duration::from_hours(24);

/// From `start` up to `end`, by the node's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: SystemTime,
    pub end: SystemTime,
}

impl Interval {
    pub fn length(self) -> Duration {
        self.end.duration_since(self.start).unwrap_or_default()
    }

    pub fn middle(self) -> SystemTime {
        self.start + self.length() / 2
    }

    /// The shortest interval that holds both.
    pub fn join(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    AfterStart(Duration),
    /// Since midnight, in UTC.
    TimeOfDay(Duration),
    At(SystemTime),
}

impl When {
    /// The instant, in a recording that starts at `start`. A time of day a little before that means
    /// the same day, and not the next.
    pub fn resolve(self, start: SystemTime) -> SystemTime {
        match self {
            Self::AfterStart(offset) => start + offset,
            Self::TimeOfDay(time) => first_after(start - DAY / 4, time),
            Self::At(instant) => instant,
        }
    }

    /// How long before `now` it last was. `None` if it is still to come, or counts from a start.
    pub fn ago(self, now: SystemTime) -> Option<Duration> {
        let instant = match self {
            Self::AfterStart(_) => return None,
            Self::TimeOfDay(time) => first_after(now - DAY * 3 / 4, time),
            Self::At(instant) => instant,
        };
        now.duration_since(instant).ok()
    }
}

fn first_after(earliest: SystemTime, time_of_day: Duration) -> SystemTime {
    let since_epoch = earliest.duration_since(UNIX_EPOCH).unwrap_or_default();
    let days = since_epoch.as_secs() / DAY.as_secs();
    let same_day = UNIX_EPOCH + DAY * days as u32 + time_of_day;
    match same_day < earliest {
        true => same_day + DAY,
        false => same_day,
    }
}

/// An end that is `None` is the recording's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub from: Option<When>,
    pub to: Option<When>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_found_on_either_side_of_midnight() {
        let (midnight, minutes) = (UNIX_EPOCH + DAY * 20_000, Duration::from_mins);
        let [before, after] = [DAY - minutes(10), minutes(10)].map(When::TimeOfDay);
        for start in [midnight - minutes(30), midnight, midnight + minutes(5)] {
            assert_eq!(before.resolve(start), midnight - minutes(10));
            assert_eq!(after.resolve(start), midnight + minutes(10));
        }
        assert_eq!(before.ago(midnight + minutes(5)), Some(minutes(15)));
        assert_eq!(after.ago(midnight + minutes(5)), None);
    }
}
