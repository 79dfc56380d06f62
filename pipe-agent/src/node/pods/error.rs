//! Why the watch on pods could not start.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} cannot be a node's name; give --node-name as `kubectl get nodes` prints it")]
    NodeName(String),
    #[error(
        "cannot tell which API server to ask for this node's pods; run in a pod with a \
         service account, set KUBECONFIG, or leave out --node-name"
    )]
    Client(#[source] Box<dyn std::error::Error + Send + Sync>),
}
