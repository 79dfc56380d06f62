//! The maps, one file for each piece of state. All are preallocated, because the hooks run under
//! the run-queue lock. The loader sizes those declared with one entry.

pub mod counters;
pub mod cpu;
pub mod episodes;
pub mod events;
pub mod history;
pub mod queue_state;
pub mod threads;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::maps::Array;

/// An array that the agent can map. That also aligns its entries to cache lines.
pub const fn array<T>(entries: u32) -> Array<T> {
    Array::with_max_entries(entries, BPF_F_MMAPABLE)
}

/// An index into an array whose length is a power of two, in a form that the verifier can bound:
/// the compiler would drop or move a mask that it can prove needless.
#[inline(always)]
pub fn wrapped<const LENGTH: usize>(index: u64) -> usize {
    const { assert!(LENGTH.is_power_of_two()) };
    opaque(index) as usize % LENGTH
}

/// Hides from the compiler what it knows about a value. The assembly is not empty, because the
/// kernel refuses two line numbers for one instruction.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it moves a register to itself.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// The result of a global function that has none to give, which old verifiers do not allow. It is
/// opaque, or the compiler would stop setting it.
#[inline(always)]
pub fn done() -> i32 {
    opaque(0) as i32
}
