//! The API server's refusals.

use anyhow::anyhow;

use crate::patience::root_cause;

/// The API server's own words, without the dump of its whole answer.
pub fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        kube::Error::Service(cause) => anyhow!(root_cause(&*cause)),
        other => anyhow!("{other}"),
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
