//! What a trial would do to a row, as one cell of a table.

use pipe_core::model::trial::Outlook;

use crate::text::{duration, percent};

/// The share of periods throttled, and the stall: `42% 58ms`.
pub fn cell(outlook: &Outlook) -> String {
    match *outlook {
        Outlook::Expected(forecast) => {
            let periods = percent(forecast.throttled_period_ratio);
            format!("{periods} {}", duration(forecast.stall_p99))
        }
        Outlook::AtWorst(forecast) => format!("up to {}", cell(&Outlook::Expected(forecast))),
        Outlook::Replayed {
            throttled_period_ratio: ratio,
            is_lower_bound,
        } => match is_lower_bound {
            false => percent(ratio),
            true if ratio >= 0.01 => format!("≥{:.0}%", (ratio * 100.0).floor()),
            true => "cannot tell".to_owned(),
        },
        Outlook::Unknown => "-".to_owned(),
    }
}
