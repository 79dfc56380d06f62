//! What Pipe's kernel programs and its agent share: the records that cross the boundary, and the
//! arithmetic that both sides must do alike. All times are nanoseconds of the run queues' clock.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    target_arch = "bpf",
    feature(core_intrinsics),
    allow(internal_features)
)]

pub mod bucket;
pub mod config;
pub mod counter;
pub mod draw;
pub mod event;
pub mod slice;
pub mod state;
#[allow(unsafe_code)]
pub mod word;
