//! `kubectl pipe control`: sizing and rebalancing in a loop. docs/control.md gives the rules.
//!
//! A pass reads the cluster, decides (`decide`), and writes (`act`). All that it must remember is in
//! a `record` for each workload, and pods are only ever brought to what their record says. So a pass
//! that is cut short anywhere is finished by the next.

mod act;
mod bounds;
mod change;
pub mod command;
mod decide;
mod leveling;
mod metrics;
mod pass;
mod quotas;
mod record;
mod resize;
mod server;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod trial;
mod waiting;
mod webhook;
mod words;
