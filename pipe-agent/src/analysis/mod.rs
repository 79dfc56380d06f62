//! What the figures mean. Pure functions: data in, data out.

mod advice;
pub mod rebalance;
pub mod report;
pub mod sizing;
pub mod verdict;
mod what_if;
pub mod width;

#[cfg(test)]
mod tests;
