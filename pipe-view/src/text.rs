//! Figures and names as a person reads them.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use comfy_table::{CellAlignment, Table, presets};

pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        for line in format!("warning: {warning}").lines() {
            // With standard error closed there is nobody left to tell.
            let _ = writeln!(io::stderr(), "{}", printable(line));
        }
    }
}

/// Two or three digits and a unit: `850µs`, `4.2ms`, `68ms`, `7.0s`, `15m00s`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (amount, unit) = match seconds {
        0.0 => return "0".to_owned(),
        ..0.000_999_5 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        ..119.5 => (seconds, "s"),
        _ => {
            let whole = seconds.round() as u64;
            return match whole {
                ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
                _ => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
            };
        }
    };
    let decimals = usize::from(amount < 9.95);
    format!("{amount:.decimals$}{unit}")
}

/// Where a band of a heatmap ends. That is at a power of two of a second, and like a shutter speed
/// it goes by the nearest round figure, which is within 7%.
pub fn band(band: usize) -> String {
    const ROUND: [u32; 10] = [1, 2, 4, 8, 15, 30, 60, 125, 250, 500];
    format!("{}{}", ROUND[band % 10], ["µs", "ms", "s"][band / 10])
}

/// For programs. It divides once, so that the digits printed are those of the nanoseconds.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e9
}

/// RFC 3339, to the nearest second. Given back to `--from` or `--to`, it picks the same samples.
pub fn timestamp(time: SystemTime) -> String {
    /// The end of the year 9999.
    const LAST: Duration = Duration::from_secs(253_402_300_799);
    let rounded = (time + Duration::from_millis(500)).clamp(UNIX_EPOCH, UNIX_EPOCH + LAST);
    humantime::format_rfc3339_seconds(rounded).to_string()
}

/// Its time of day: `03:12:30`.
pub fn clock(time: SystemTime) -> String {
    timestamp(time)[11..19].to_owned()
}

/// A ratio from 0 to 1, in whole percent. What is not zero does not look like it.
pub fn percent(ratio: f64) -> String {
    if ratio > 0.0 && ratio <= 0.005 {
        "<1%".to_owned()
    } else {
        format!("{:.0}%", ratio * 100.0)
    }
}

/// Cores without trailing zeros: `2`, `0.3`, `1.25`, `0.005`.
pub fn cores(cores: f64) -> String {
    let scale = if cores < 0.1 { 1000.0 } else { 100.0 };
    ((cores * scale).round() / scale).to_string()
}

/// A name with everything that a terminal would act on spelled out: `\u{1b}`, `\n`.
pub fn printable(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for character in name.chars() {
        let reorders_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// At most `length` characters, with the middle left out: names differ most at their ends.
pub fn shorten(name: &str, length: usize) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= length {
        return name.to_owned();
    }
    let kept = length.saturating_sub(1);
    let (head, tail) = (kept / 3, characters.len() - (kept - kept / 3));
    let ends = [&characters[..head], &['…'], &characters[tail..]];
    ends.concat().into_iter().take(length).collect()
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Columns two spaces apart with no rules. The first `left` hold names, the others figures.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, left: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if at >= left {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_two_or_three_digits() {
        for (nanoseconds, text) in [
            (0, "0"),
            (950, "0.9µs"),
            (850_000, "850µs"),
            (999_900, "1.0ms"),
            (9_990_000, "10ms"),
            (7_000_000_000, "7.0s"),
            (900_000_000_000, "15m00s"),
            (3_660_000_000_000, "1h01m"),
        ] {
            assert_eq!(duration(Duration::from_nanos(nanoseconds)), text);
        }
    }

    #[test]
    fn a_band_goes_by_a_round_figure_near_its_end() {
        use pipe_core::model::history::Heat;
        assert_eq!([9, 10, 20].map(band), ["500µs", "1ms", "1s"]);
        for at in 0..Heat::BANDS {
            let named = humantime::parse_duration(&band(at).replace('µ', "u")).unwrap();
            assert!((0.93..1.06).contains(&named.div_duration_f64(Heat::upper_bound(at))));
        }
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        let name = "a\u{1b}[2J\n\u{9b}\u{202e}é \"b\"";
        assert_eq!(printable(name), r#"a\u{1b}[2J\n\u{9b}\u{202e}é "b""#);
    }

    #[test]
    fn long_names_lose_their_middle() {
        assert_eq!(shorten("shop/cart-0/app", 15), "shop/cart-0/app");
        assert_eq!(shorten("shop/cart-0/app", 10), "sho…-0/app");
        assert_eq!(shorten("shop", 0), "");
    }
}
