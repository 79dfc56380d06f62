//! The programs that look at single threads. They have an object of their own, so that neither they
//! nor their maps cost anything until somebody asks.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
#[path = "../../config.rs"]
mod config;
#[cfg(target_arch = "bpf")]
#[path = "../../fields.rs"]
#[allow(dead_code, reason = "the other programs use the rest")]
mod fields;
#[cfg(target_arch = "bpf")]
#[path = "../../iterator.rs"]
mod iterator;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod samples;
#[cfg(target_arch = "bpf")]
mod threads;
#[cfg(target_arch = "bpf")]
mod wakeups;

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
