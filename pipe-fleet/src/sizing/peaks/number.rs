//! Numbers with a decimal point or comma, and with or without thousands separators.

/// The decimal mark of a number that has only one reading: `80,5` has, and `1,200` has not.
pub fn proven_decimal_mark(text: &str) -> Option<char> {
    match (read_with(text, '.'), read_with(text, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

/// Reads a rate. One that has two readings takes the file's decimal mark, or is refused.
pub fn parse(text: &str, file_mark: Option<char>) -> Result<f64, String> {
    match (read_with(text, '.'), read_with(text, ','), file_mark) {
        (Some(point), Some(comma), None) if point != comma => Err(format!(
            "{text:?} may mean {point} or {comma}; write it without a thousands separator, or \
             with fewer decimals"
        )),
        (Some(rate), None, _) | (Some(rate), _, None | Some('.')) | (_, Some(rate), _) => Ok(rate),
        (None, None, _) => Err(format!("{text:?} is not a number of requests per second")),
    }
}

/// The number, if it is well formed with this decimal mark.
fn read_with(text: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    // A no-break space that was saved in a legacy encoding has become U+FFFD.
    let groups: Vec<_> = whole
        .split(|c: char| ".,'’_\u{fffd}".contains(c) || c.is_whitespace())
        .collect();
    if let [first, middle @ .., last] = &groups[..] {
        // In India the groups before the last have two digits.
        let grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && middle.iter().all(|group| matches!(group.len(), 2 | 3))
            && last.len() == 3;
        if !grouped {
            return None;
        }
    }
    let point = if text.contains(mark) { "." } else { "" };
    let rate: f64 = format!("{}{point}{fraction}", groups.concat())
        .parse()
        .ok()?;
    (rate.is_finite() && rate >= 0.0).then_some(rate)
}
