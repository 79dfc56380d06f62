//! What runs on each CPU, looked at by a timer many times a second.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_get_stack, bpf_ringbuf_output};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use pipe_common::detail::{CpuSample, KERNEL_FRAMES, USER_FRAMES};
use pipe_common::kernel::scheduler::{Group, Queue, RunQueue, Task};
use pipe_common::kernel::verifier::opaque;

use crate::fields::{Probed, TaskStruct};
use crate::maps::{SAMPLE_BUFFER, SAMPLES, STATUS, options};
use crate::threads::names;

/// Where amd64 keeps the stack pointer among the registers. The agent uses it on no other.
const STACK_POINTER: usize = 19;

#[perf_event]
fn pipe_sample(context: PerfEventContext) -> u32 {
    sample(&context);
    0
}

#[inline(always)]
fn sample(context: &PerfEventContext) -> Option<()> {
    // SAFETY: the helper takes no arguments and cannot fail.
    let task = TaskStruct::<Probed>::at(unsafe { bpf_get_current_task() } as usize);
    if task.id() == 0 {
        return None;
    }
    // SAFETY: the buffer is this CPU's own, and a timer's program does not interrupt itself.
    let buffer = unsafe { &mut *SAMPLE_BUFFER.get_ptr_mut(0)? };
    let (queue, sample) = (task.queue(), &mut buffer.sample);
    sample.cgroup_id = queue.group().cgroup_id();
    sample.taken_at = queue.run_queue().clock();
    sample.address_space = task.address_space();
    sample.process_id = task.process_id();
    sample.names = names(task);

    let (mut of_kernel, mut of_program) = (0, 0);
    if options().takes_stacks != 0 {
        let frames = buffer.frames.as_mut_ptr();
        of_kernel = take_stack::<KERNEL_FRAMES>(context, frames, 0);
        let rest = frames.wrapping_byte_add(of_kernel);
        of_program = take_stack::<USER_FRAMES>(context, rest, BPF_F_USER_STACK);
        // SAFETY: the context begins with the registers, and the helper accepts any address.
        sample.top_of_stack = unsafe {
            let stack = context.as_ptr().cast::<u64>().add(STACK_POINTER).read();
            bpf_probe_read_user(stack as *const u64).unwrap_or(0)
        };
    }
    sample.kernel_frames = (of_kernel / size_of::<u64>()) as u32;

    let length = (size_of::<CpuSample>() + of_kernel + of_program) as u64;
    let (ring, record) = ((&raw const SAMPLES).cast_mut(), &raw mut *buffer);
    // SAFETY: `ring` is a ring buffer, and the buffer has room for the longest stacks. aya's
    // `output` would send all of it.
    let sent =
        unsafe { bpf_ringbuf_output(ring.cast(), record.cast(), length, BPF_RB_NO_WAKEUP.into()) };
    if sent < 0 {
        STATUS.get(0)?.lost_samples.add(1);
    }
    Some(())
}

/// Returns how many bytes it wrote to `frames`, which has room for `MOST` frames.
#[inline(always)]
fn take_stack<const MOST: usize>(
    context: &PerfEventContext,
    frames: *mut u64,
    flags: u32,
) -> usize {
    let room = MOST * size_of::<u64>();
    // SAFETY: the verifier checks that there is that much room.
    let bytes =
        unsafe { bpf_get_stack(context.as_ptr(), frames.cast(), room as u32, flags.into()) };
    // An error is negative, and so counts as none.
    let bytes = match opaque(bytes as u64) {
        bytes if bytes <= room as u64 => bytes,
        _ => 0,
    };
    // Or the compiler adds to it before the check, and an older verifier loses the bound.
    opaque(bytes) as usize
}
