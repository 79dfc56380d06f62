//! Reads the `WHEN` of `--from` and `--to`.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use pipe_core::model::range::When;

const EXPECTED: &str = "expected a time from the recording's start (90s), a time of day in UTC \
                        (03:12:30), or RFC 3339 (2026-12-25T03:12:30Z)";

/// Leaves room to add it to any time.
const LONGEST: Duration = Duration::from_hours(24 * 365);

pub fn parse(text: &str) -> Result<When, &'static str> {
    // As the page and Prometheus print times.
    let text = text.trim().trim_end_matches("UTC").trim_end();
    let text = text.replace(" +", "+");
    let offset = humantime::parse_duration(&text).ok();
    (offset.filter(|&it| it <= LONGEST).map(When::AfterStart))
        .or_else(|| time_of_day(&text).map(When::TimeOfDay))
        .or_else(|| instant(&text).map(When::At))
        .ok_or(EXPECTED)
}

fn time_of_day(text: &str) -> Option<Duration> {
    // Another zone is refused, rather than taken for UTC.
    let text = text.trim_end_matches(['Z', 'z']);
    let (hours, rest) = text.split_once(':')?;
    let is_plain = text.chars().all(|it| matches!(it, '0'..='9' | ':' | '.'));
    let time: Time = format!("{hours:0>2}:{rest}").parse().ok()?;
    is_plain.then(|| time.duration_since(Time::midnight()).unsigned_abs())
}

fn instant(text: &str) -> Option<SystemTime> {
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let instant = text.parse::<Timestamp>().ok().or_else(in_utc)?;
    text.contains(':').then(|| instant.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_its_time() {
        let seconds = Duration::from_secs;
        let (at, clock) = (
            When::At(SystemTime::UNIX_EPOCH + seconds(1_798_168_350)),
            When::TimeOfDay(seconds(11_550)),
        );
        for (text, when) in [
            ("1m30s", When::AfterStart(seconds(90))),
            ("03:12:30", clock),
            (" 3:12:30 UTC", clock),
            ("03:12:30Z", clock),
            ("03:12", When::TimeOfDay(seconds(11_520))),
            ("2026-12-25T03:12:30Z", at),
            ("2026-12-24T22:12:30-05:00", at),
            ("2026-12-25 03:12:30 UTC", at),
            ("2026-12-25 03:12:30 +0000 UTC", at),
        ] {
            assert_eq!(parse(text), Ok(when), "{text}");
        }
        for text in ["", "90", "-5m", "25:00", "03:12+02:00", "20261225", "9999y"] {
            assert_eq!(parse(text), Err(EXPECTED), "{text}");
        }
    }
}
