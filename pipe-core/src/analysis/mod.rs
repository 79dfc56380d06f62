//! What the figures mean. These functions return data; `pipe-view` puts it into words.

pub mod actions;
pub mod baseline;
mod diagnosis;
mod draft;
pub mod report;
pub mod verdict;
pub mod what_if;
