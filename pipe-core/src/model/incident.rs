//! A stretch of time in which one container was harmed.

use std::sync::Arc;
use std::time::Duration;

use super::cause::Cause;
use super::container::Container;
use super::range::Interval;

#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    pub during: Interval,
    /// `None` where interrupts did the harm.
    pub cause: Option<Cause>,
    /// The neighbor that held its CPUs longest, where neighbors are the cause.
    pub culprit: Option<Arc<Container>>,
    pub longest_wait: Duration,
    /// The time waited in its harmed seconds, or what interrupts took where they are the cause.
    pub lost: Duration,
    /// It includes merged samples, so it may have been shorter and worse.
    pub is_merged: bool,
}

/// One container's incidents, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Incidents {
    pub listed: Vec<Incident>,
    /// How many lesser ones found no room.
    pub unlisted: usize,
}
