//! A model of the CPU scheduler, in which a change can be tried before anyone makes it.
//!
//! A [`Scene`] is a tree of cgroups with their settings, and the demand of the threads in them.
//! [`simulate`] plays it. A [`Model`] fits a scene to one row and those around it, and turns the
//! difference between two plays into a forecast. docs/advice.md explains the method and its limits.

mod demand;
mod evenly;
mod fit;
mod forecast;
mod guess;
mod model;
mod observed;
mod prospect;
mod quota;
mod scene;
mod simulate;
#[cfg(test)]
mod tests;
mod threads;
mod tree;
mod turns;
mod weights;

pub use model::{Model, Purpose};
pub use observed::{always_has_work, waited_per_wake_up};
pub use prospect::Prospect;
pub use scene::{Demand, GroupIndex, LoadIndex, Scene, TARGET};
pub use simulate::simulate;
