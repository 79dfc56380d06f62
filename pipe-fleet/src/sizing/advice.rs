//! What is advised for one container of a workload, and why.

use std::time::Duration;

use super::fit::{Fit, NoFit};
use super::history::History;
use crate::cluster::model::{Allowance, Container, WorkloadId};

#[derive(Debug)]
pub struct Advice {
    pub workload: WorkloadId,
    pub container: Container,
    pub replicas: usize,
    pub history: Option<History>,
    pub peak_rps: Option<f64>,
    pub fit: Option<Fit>,
    /// The limit is the least that keeps the bursts, whether or not there is one now.
    pub advised: Allowance,
    /// What a patch sets now: a bounded step towards the advice.
    pub step: Option<Allowance>,
    pub notes: Vec<Note>,
}

#[derive(Debug, PartialEq)]
pub enum Note {
    ShortHistory {
        needed: Duration,
    },
    NoFit(NoFit),
    Extrapolated {
        times: f64,
    },
    BelowWhatWasSeen {
        times: f64,
    },
    NoBursts,
    DemandHidden,
    Guaranteed,
    Autoscaled(String),
    BestEffort,
    /// Its controller is of another kind, or belongs to an operator.
    ForeignController,
    /// An admission webhook, a LimitRange, a resize or a rollout made the pod differ.
    NotFromTemplate,
}

impl Advice {
    /// Over all replicas; negative if more is needed.
    pub fn cores_freed(&self) -> Option<f64> {
        let freed = self.container.cpu.request.unwrap_or(0) - self.advised.request?;
        Some((freed * self.replicas as i64) as f64 / 1000.0)
    }
}
