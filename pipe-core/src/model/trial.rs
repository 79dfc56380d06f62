//! One `--what-if`: settings to try on every row, and what they would do.

use std::time::Duration;

use super::action::Forecast;

/// What is `None` stays as it is. Limits and requests are in cores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trial {
    /// As it was typed.
    pub text: String,
    pub limit: Option<f64>,
    pub period: Option<Duration>,
    pub burst: Option<Duration>,
    pub request: Option<f64>,
    pub threads: Option<u32>,
}

impl Trial {
    /// The limit, if the trial is nothing else.
    pub fn plain_limit(&self) -> Option<f64> {
        let others = (self.period, self.burst, self.request, self.threads);
        self.limit.filter(|_| others == (None, None, None, None))
    }
}

/// What one trial would do to one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    Expected(Forecast),
    /// The present limit hid the demand. This is for threads that never run out of work, and the
    /// row may as well not be throttled at all.
    AtWorst(Forecast),
    /// The row was not modelled, and only its CPU use was replayed against the limit.
    Replayed {
        throttled_period_ratio: f64,
        is_lower_bound: bool,
    },
    Unknown,
}
