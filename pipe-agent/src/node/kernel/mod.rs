//! The agent's side of the kernel programs: all of aya, and all of the agent's `unsafe`.

mod activity;
mod btf;
mod cpus;
mod error;
mod events;
mod indexes;
mod privileges;
mod probe;
mod programs;
#[allow(unsafe_code)]
mod shared;
mod sizes;
mod slices;
mod wall;

pub use self::btf::Types;
pub use self::error::Error;
pub use self::privileges::{check_capabilities, check_lockdown};
pub use self::probe::{Admission, Probe, Registry};
pub use self::programs::Programs;
pub use self::sizes::Sizes;
