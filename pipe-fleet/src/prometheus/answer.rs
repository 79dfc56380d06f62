//! Reads one answer, and refuses any that is not whole.

use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::patience::{Failure, MAX_ANSWER_MIB, refusal, retry_after, root_cause};

/// The library's own envelope drops the marks of a partial answer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer<T> {
    data: Option<Data<T>>,
    error: Option<String>,
    error_type: Option<String>,
    /// Thanos, Mimir and Prometheus's own remote read mark it so.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics marks it so.
    is_partial: Option<bool>,
}

#[derive(Deserialize)]
struct Data<T> {
    result: Vec<T>,
}

pub async fn read<T: DeserializeOwned>(
    query: &str,
    mut response: Response,
) -> Result<Vec<T>, Failure<Error>> {
    let status = response.status();
    let retry_after = retry_after(status, response.headers());
    let is_limited = response.headers().contains_key("m3-results-limited");
    let body = body(&mut response).await?;
    let lasting = |error| Err(Failure::lasting(error));
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return lasting(Error::Denied(refusal(status, &body)));
    }

    let answer = match serde_json::from_slice::<Answer<T>>(&body) {
        Ok(answer) if answer.error.is_some() || status.is_success() => answer,
        Err(error) if error.is_eof() && status.is_success() && !body.is_empty() => {
            return Err(Failure::passing_if(true, Error::Cut(error.to_string())));
        }
        _ if status.as_u16() < 400 || matches!(status.as_u16(), 404 | 405) => {
            return lasting(Error::NotPrometheus(status));
        }
        _ => {
            let error = Error::Refused(refusal(status, &body));
            return Err(Failure { error, retry_after });
        }
    };
    if let Some(message) = answer.error {
        // A query that ran out of time would do so again, and load the server meanwhile.
        let is_too_slow = answer.error_type.as_deref() == Some("timeout");
        let query = query.to_owned();
        return Err(Failure {
            error: Error::Query { query, message },
            retry_after: retry_after.filter(|_| !is_too_slow),
        });
    }
    // The engine's remarks on a query's style come this way too, and lose no data.
    let mut warnings = answer.warnings.into_iter().flatten();
    if let Some(warning) = warnings.find(|text| !text.starts_with("PromQL ")) {
        return lasting(Error::Partial(warning));
    }
    if answer.is_partial == Some(true) || is_limited || status == StatusCode::PARTIAL_CONTENT {
        let why = "a store did not answer, or a limit was reached";
        return lasting(Error::Partial(why.to_owned()));
    }
    (answer.data).map_or(lasting(Error::NotPrometheus(status)), |it| Ok(it.result))
}

async fn body(response: &mut Response) -> Result<Vec<u8>, Failure<Error>> {
    let cut = |error| Failure::passing_if(true, Error::Cut(root_cause(&error)));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cut)? {
        if body.len() + chunk.len() > MAX_ANSWER_MIB << 20 {
            return Err(Failure::lasting(Error::TooLarge));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
