//! Ways to keep the compiler from optimizing code into a form that the eBPF verifier rejects.

/// Hides from the compiler what it knows about a value.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    let mut value = value;
    // SAFETY: it moves a register to itself. Empty assembly would do as well, but the kernel
    // refuses a program that has two line numbers for one instruction.
    #[cfg(target_arch = "bpf")]
    unsafe {
        core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack));
    }
    value
}

/// `index % LENGTH`, computed where the verifier can see it. The compiler would otherwise drop or
/// move a mask that it can prove needless, and the verifier could not bound the access.
#[inline(always)]
pub fn wrapped<const LENGTH: usize>(index: u64) -> usize {
    const { assert!(LENGTH.is_power_of_two()) };
    opaque(index) as usize % LENGTH
}
