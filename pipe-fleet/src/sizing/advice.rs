//! What is advised for one container of a workload, and why.

use std::time::Duration;

use super::fit::{Fit, NoFit};
use super::history::History;
use crate::cluster::admission::Refusal;
use crate::cluster::model::{Allowance, Container, WorkloadId};

#[derive(Debug)]
pub struct Advice {
    pub workload: WorkloadId,
    pub container: Container,
    pub replicas: usize,
    pub history: Option<History>,
    pub peak_rps: Option<f64>,
    /// The value of the business's figure that it is sized for, if it follows that figure.
    pub business_peak: Option<f64>,
    /// Against the request rate or that figure, whichever has a peak.
    pub fit: Option<Fit>,
    /// The limit is the least that keeps the bursts, whether or not there is one now.
    pub advised: Allowance,
    /// What the advice frees over all replicas; negative if more is needed.
    pub cores_freed: Option<f64>,
    /// What a patch sets now: a bounded step towards the advice.
    pub step: Option<Allowance>,
    pub notes: Vec<Note>,
}

#[derive(Debug, PartialEq)]
pub enum Note {
    ShortHistory {
        needed: Duration,
    },
    /// Prometheus has no usable figure of this.
    Unknown(&'static str),
    NoFit(NoFit),
    ApartFromBusiness,
    Extrapolated {
        times: f64,
    },
    BelowWhatWasSeen {
        times: f64,
    },
    NoBursts,
    DemandHidden,
    Guaranteed,
    ThrottledBriefly,
    NoStartSeen,
    /// The request stays above the regular use, because of this highest use.
    RarePeak {
        cores: f64,
    },
    NoNodeHolds {
        wanted: i64,
    },
    HeldByInit,
    Autoscaled(String),
    BestEffort,
    /// Its controller is of another kind, or belongs to an operator.
    ForeignController,
    /// An admission webhook, a LimitRange, a resize or a rollout made the pod differ.
    NotFromTemplate,
    /// `control` sets its request.
    Managed,
    PodLevelResources,
    Resizing,
    JustChanged,
    BusiestUnknown,
    /// The user may not read something that a safe patch depends on.
    Unread(String),
    /// The patch goes less far than it otherwise would.
    Shortened(Obstacle),
    Blocked(Obstacle),
}

impl Note {
    pub fn prevents_advice(&self) -> bool {
        matches!(
            self,
            Self::ShortHistory { .. } | Self::Unknown(_) | Self::NoFit(_)
        )
    }

    /// Of the notes that `control` can meet on one container.
    pub fn prevents_a_change(&self) -> bool {
        self.prevents_advice()
            || matches!(
                self,
                Self::NotFromTemplate | Self::BusiestUnknown | Self::Blocked(_)
            )
    }
}

/// Why new pods could not run.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Refused(Refusal),
    NoRoom,
    RoomUnknown(String),
    QosClass,
}

impl Advice {
    pub fn new(workload: WorkloadId, container: Container, replicas: usize) -> Self {
        Self {
            workload,
            container,
            replicas,
            history: None,
            peak_rps: None,
            business_peak: None,
            fit: None,
            advised: Allowance::default(),
            cores_freed: None,
            step: None,
            notes: Vec::new(),
        }
    }
}
