//! The maps and options. The loader sizes the maps that are declared here with one entry or page.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray, RingBuf};
use pipe_common::detail::{
    CpuSample, KERNEL_FRAMES, Options, Status, USER_FRAMES, WakeupCounts, Waking,
};

#[map]
pub static STATUS: Array<Status> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By thread id, modulo its length.
#[map]
pub static WAKINGS: Array<Waking> = Array::with_max_entries(1, 0);
/// By css id.
#[map]
pub static WAKEUP_COUNTS: Array<WakeupCounts> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static EXITS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// A sample is too large for a program's stack.
#[map]
pub static SAMPLE_BUFFER: PerCpuArray<SampleBuffer> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct SampleBuffer {
    pub sample: CpuSample,
    pub frames: [u64; KERNEL_FRAMES + USER_FRAMES],
}

#[unsafe(no_mangle)]
static OPTIONS: MaybeUninit<Options> = MaybeUninit::zeroed();

#[inline(always)]
pub fn options() -> Options {
    // SAFETY: `OPTIONS` is initialized integers. The read is volatile so that the compiler does not
    // fold in the zeros that the loader replaces.
    unsafe { OPTIONS.as_ptr().read_volatile() }
}
