//! Integers in maps that the kernel programs and the agent both read and write.

use core::cell::UnsafeCell;

/// One aligned integer, read and written whole. eBPF has no atomic types narrower than 64 bits.
///
/// The compiler keeps these accesses in order, but an arm64 processor need not. Wherever their order
/// matters, the code has a barrier or a fence, and a comment that says why.
#[repr(transparent)]
#[derive(bytemuck::Zeroable)]
pub struct Word<T>(UnsafeCell<T>);

// SAFETY: maps are statics, so their values must be `Sync`. Every access is one volatile load or
// store, which is what sharing between CPUs means in eBPF.
#[cfg(target_arch = "bpf")]
unsafe impl<T> Sync for Word<T> {}

impl<T: Copy> Word<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the pointer comes from a reference, and the other side writes whole integers.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`; no reference to the inside of the cell is ever made.
        unsafe { self.0.get().write_volatile(value) }
    }
}

macro_rules! counter {
    ($integer:ty, $atomic:ident) => {
        #[cfg(target_arch = "bpf")]
        impl Word<$integer> {
            /// Adds atomically. Returns nothing, as using an atomic's result needs kernel 5.12.
            #[inline(always)]
            pub fn add(&self, amount: $integer) {
                use core::intrinsics::{AtomicOrdering::Relaxed, atomic_xadd};
                // SAFETY: the pointer comes from a reference to an aligned integer.
                unsafe { atomic_xadd::<_, _, { Relaxed }>(self.0.get(), amount) };
            }
        }

        #[cfg(not(target_arch = "bpf"))]
        impl Word<$integer> {
            pub fn atomic(&self) -> &core::sync::atomic::$atomic {
                // SAFETY: the integer is aligned and outlives the result, and `Word` is not `Sync`,
                // so no other thread of this process accesses it meanwhile.
                unsafe { core::sync::atomic::$atomic::from_ptr(self.0.get()) }
            }

            pub fn add(&self, amount: $integer) {
                (self.atomic()).fetch_add(amount, core::sync::atomic::Ordering::Relaxed);
            }

            /// Empties the counter without losing what the kernel adds meanwhile.
            pub fn take(&self) -> $integer {
                match self.get() {
                    0 => 0,
                    _ => self.atomic().swap(0, core::sync::atomic::Ordering::AcqRel),
                }
            }
        }
    };
}

counter!(u32, AtomicU32);
counter!(u64, AtomicU64);
