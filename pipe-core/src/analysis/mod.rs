//! What the figures mean. These functions return data; `pipe-view` puts it into words.

pub mod actions;
mod diagnosis;
mod draft;
pub mod report;
pub mod verdict;
pub mod what_if;
