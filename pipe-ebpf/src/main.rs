//! Pipe's kernel programs. docs/design.md explains them, and the rules of the hot path.
//!
//! Their logic is in `pipe_common::kernel`, where it can be tested on the host. This crate binds it
//! to the kernel: the entry points, the maps, and the reading of the scheduler's structures.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod config;
#[cfg(target_arch = "bpf")]
mod fields;
#[cfg(target_arch = "bpf")]
mod iterator;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(target_arch = "bpf")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic never loads.
    loop {}
}

/// Lets commands on the whole workspace pass over this crate.
#[cfg(not(target_arch = "bpf"))]
fn main() {}
