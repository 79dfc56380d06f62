//! What the figures mean. These functions return data; `pipe-view` puts it into words.

mod advice;
pub mod report;
pub mod verdict;
mod what_if;
