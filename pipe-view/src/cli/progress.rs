//! The length of a measurement, and a bar that shows it pass.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::task::JoinHandle;

use crate::text::duration;

pub fn parse_length(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the duration must be more than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// A bar on standard error, if that is a terminal. Dropping it clears it.
pub struct Progress {
    bar: ProgressBar,
    ticker: JoinHandle<()>,
}

impl Progress {
    pub fn start(length: Duration) -> Self {
        let style = ProgressStyle::with_template("Measuring {bar:40} {elapsed} of {msg}");
        let bar = ProgressBar::new(length.as_millis() as u64)
            .with_style(style.expect("the template is valid"))
            .with_message(duration(length))
            .with_finish(ProgressFinish::AndClear);
        let shown = bar.clone();
        let ticker = tokio::spawn(async move {
            while !shown.is_hidden() {
                shown.set_position(shown.elapsed().as_millis() as u64);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Self { bar, ticker }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.ticker.abort();
        self.bar.finish_and_clear();
    }
}
