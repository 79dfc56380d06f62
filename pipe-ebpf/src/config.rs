//! The constants that the loader fills in before the verifier runs.

use core::mem::MaybeUninit;

use pipe_common::config::Config;

#[unsafe(no_mangle)]
pub static CONFIG: MaybeUninit<Config> = MaybeUninit::zeroed();

macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: `CONFIG` is initialized integers. The read is volatile so that the compiler does
        // not fold in the zeros that the loader replaces.
        unsafe { (&raw const (*$crate::config::CONFIG.as_ptr()).$($field).+).read_volatile() }
    };
}
pub(crate) use config;
