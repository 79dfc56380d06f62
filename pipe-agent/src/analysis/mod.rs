//! What the figures mean. Pure functions: data in, data out.

mod advice;
pub mod report;
pub mod verdict;
mod what_if;

#[cfg(test)]
mod tests;
