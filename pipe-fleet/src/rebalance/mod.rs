//! `kubectl pipe rebalance`: which pods to move so that a pool's nodes are evenly used, and moving
//! them. docs/rebalance.md gives the rules.

mod apply;
pub mod command;
mod destinations;
mod guards;
mod inputs;
mod load;
mod plan;
mod planner;
mod pool;
mod print;
mod review;
#[cfg(test)]
mod tests;
