//! Gives every request to the API server a time limit, a limit of size, and retries.

use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use kube::core::Status;

use super::error::plainly;
use crate::patience::{Failure, MAX_ANSWER_MIB, refusal, retried, retry_after, root_cause};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{0}")]
    Failed(String),
}

pub fn patient(client: Client, timeout: Duration) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| send(client.clone(), request, timeout));
    Client::new(service, namespace)
}

async fn send(
    client: Client,
    request: Request<Body>,
    timeout: Duration,
) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let attempt = || async {
        let answer = exchange(&client, &head, body.clone().into());
        (tokio::time::timeout(timeout, answer).await).unwrap_or_else(|_| {
            let limit = humantime::format_duration(timeout);
            Err(Failure::lasting(Error::Failed(format!(
                "the API server did not answer within {limit}; see --request-timeout"
            ))))
        })
    };
    retried(attempt).await.map_err(|error| match error {
        Error::Refused(status) => kube::Error::Api(status),
        Error::Failed(why) => kube::Error::Service(why.into()),
    })
}

async fn exchange(
    client: &Client,
    head: &Parts,
    body: Body,
) -> Result<Response<Body>, Failure<Error>> {
    // A write that got no clear answer may have been made.
    let is_read = head.method == Method::GET;
    let failure = |may_pass, why| Failure::passing_if(is_read && may_pass, Error::Failed(why));
    let response = client.send(Request::from_parts(head.clone(), body)).await;
    let response = response.map_err(|error| {
        let (was_cut, why) = (was_cut(&error), plainly(error));
        failure(was_cut, format!("cannot reach the API server: {why}"))
    })?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response);
    }

    let (answer, body) = response.into_parts();
    let body = Limited::new(body, MAX_ANSWER_MIB << 20).collect().await;
    let body = body.map_err(|error| {
        let is_large = error.is::<LengthLimitError>();
        let what = match is_large {
            true => format!("is over {MAX_ANSWER_MIB} MiB"),
            false => format!("was cut short: {}", root_cause(&*error)),
        };
        failure(!is_large, format!("the API server's answer {what}"))
    })?;
    let (status, body) = (answer.status, body.to_bytes());
    if status.is_success() {
        return Ok(Response::from_parts(answer, body.into()));
    }

    let own = serde_json::from_slice::<Status>(&body).ok();
    let own = own.filter(|own| !own.message.is_empty() || !own.reason.is_empty());
    let words = own.unwrap_or_else(|| {
        let message = format!("the API server answered {}", refusal(status, &body));
        let reason = status.canonical_reason().unwrap_or_default();
        Status::failure(&message, &reason.replace(' ', ""))
    });
    // A write that got 429 was not made. For an eviction, that is a budget's last word.
    let is_throttled =
        status == StatusCode::TOO_MANY_REQUESTS && !head.uri.path().ends_with("/eviction");
    Err(Failure {
        error: Error::Refused(words.with_code(status.as_u16()).boxed()),
        retry_after: retry_after(status, &answer.headers).filter(|_| is_read || is_throttled),
    })
}

/// Whether a connection was made, and then lost.
fn was_cut(error: &kube::Error) -> bool {
    let kube::Error::Service(cause) = error else {
        return matches!(error, kube::Error::HyperError(_));
    };
    let cause = cause.downcast_ref::<hyper_util::client::legacy::Error>();
    cause.is_some_and(|cause| !cause.is_connect())
}
