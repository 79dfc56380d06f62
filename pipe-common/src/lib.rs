//! What Pipe's kernel programs and its agent share: the records that cross the boundary, and the
//! arithmetic that both sides must do alike. [`kernel`] is the logic of the kernel programs, which
//! lives here so that it can be tested on the host.
//!
//! All times are nanoseconds on the run queues' clock. This crate is internal to Pipe.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    target_arch = "bpf",
    feature(asm_experimental_arch, core_intrinsics),
    allow(internal_features)
)]

pub mod bucket;
pub mod config;
pub mod counter;
pub mod detail;
pub mod draw;
pub mod event;
pub mod kernel;
pub mod slice;
pub mod state;
#[allow(unsafe_code)]
pub mod word;
