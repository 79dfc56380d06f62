//! Pipe's kernel programs. docs/design.md explains them, and the rules of the hot path.
//!
//! Loops live in global functions (`#[unsafe(no_mangle)] extern "C"`, listed in `pipe-build`),
//! which the verifier checks once instead of on every path. They take and return only integers.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[cfg(target_arch = "bpf")]
mod blame;
#[cfg(target_arch = "bpf")]
mod hooks;
#[cfg(target_arch = "bpf")]
mod kernel;
#[cfg(target_arch = "bpf")]
mod state;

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
