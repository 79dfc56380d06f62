//! Waiting for a server: how often to ask again, how much to read, and what to say meanwhile.

use std::fmt::Display;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, StatusCode};
use pipe_view::text::{printable, shorten};

/// The most that is read of one answer. The largest for 80,000 pods has about 20 MiB.
pub const MAX_ANSWER_MIB: usize = 128;

const RETRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A server that asks for a longer pause than this is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// A failure, and whether it may pass.
pub struct Failure<E> {
    pub error: E,
    /// The least pause before another attempt. `None` if that would fail too.
    pub retry_after: Option<Duration>,
}

impl<E> Failure<E> {
    pub fn lasting(error: E) -> Self {
        Self::passing_if(false, error)
    }

    pub fn passing_if(may_pass: bool, error: E) -> Self {
        Self {
            error,
            retry_after: may_pass.then_some(Duration::ZERO),
        }
    }
}

/// The pause that an answer calls for, if it says that the server is busy or away for a moment.
pub fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = || {
        let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
        let date = || httpdate::parse_http_date(text).ok();
        (text.parse().ok().map(Duration::from_secs))
            .or_else(|| date()?.duration_since(SystemTime::now()).ok())
    };
    matches!(status.as_u16(), 429 | 500 | 502..=504).then(|| asked().unwrap_or_default())
}

/// Tries until `attempt` succeeds, fails for good, or has failed too often.
pub async fn retried<T, E: Display, F>(attempt: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, Failure<E>>>,
{
    let pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_times(RETRIES)
        .with_jitter();
    let retrying = (attempt.retry(pauses))
        .adjust(|failure, pause| {
            Some(pause?.max(failure.retry_after?)).filter(|&pause| pause <= LONGEST_PAUSE)
        })
        .notify(|failure, pause| {
            let (error, seconds) = (printable(&failure.error.to_string()), pause.as_secs_f64());
            tracing::warn!("{error}; asking again in {seconds:.1} s");
        });
    retrying.await.map_err(|failure| failure.error)
}

/// Says now and then, on standard error, that `server` has not finished answering.
pub async fn waiting_for<T>(server: &str, answer: impl Future<Output = T>) -> T {
    let (started, mut answer) = (Instant::now(), pin!(answer));
    let mut pause = Duration::from_secs(3);
    loop {
        if let Ok(answer) = tokio::time::timeout(pause, &mut answer).await {
            return answer;
        }
        let seconds = started.elapsed().as_secs();
        tracing::info!("waiting for {server}, {seconds} s so far");
        pause = Duration::from_secs(10);
    }
}

/// A status with the start of its body, which a gateway may have written in any form.
pub fn refusal(status: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(&body[..body.len().min(4096)]);
    match Vec::from_iter(text.split_whitespace()).join(" ") {
        words if words.is_empty() => status.to_string(),
        words => format!("{status}: {}", shorten(&words, 300)),
    }
}

/// The innermost cause. The outer ones repeat the URL, or say only that there was an error.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    innermost.unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_asked_for_in_seconds_or_by_a_date() {
        let pause = |status, text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(StatusCode::from_u16(status).unwrap(), &headers).map(|it| it.as_secs())
        };
        assert_eq!(pause(429, "7"), Some(7));
        assert_eq!(pause(503, "soon"), Some(0));
        assert_eq!(pause(503, "Thu, 01 Jan 2015 00:00:00 GMT"), Some(0));
        assert!(pause(503, "Fri, 01 Jan 2100 00:00:00 GMT") > Some(3600));
        assert_eq!(pause(422, "7"), None);
    }
}
