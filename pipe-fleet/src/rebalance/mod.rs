//! `kubectl pipe rebalance`: which pods to move so that a pool's nodes are evenly used, and moving
//! them. docs/rebalance.md gives the rules.

pub mod apply;
pub mod command;
mod destinations;
mod guards;
pub mod inputs;
mod load;
pub mod plan;
mod planner;
pub mod planning;
mod pool;
pub mod print;
mod review;
#[cfg(test)]
mod tests;
