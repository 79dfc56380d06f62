//! What the kernel passes to a program that visits every thread.

use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::generated::bpf_seq_write;

/// `bpf_iter__task`
#[repr(C)]
pub struct TaskIterContext {
    /// `bpf_iter_meta`, which starts with the output.
    meta: *const *mut seq_file,
    /// 0 in the last call.
    pub task: usize,
}

impl TaskIterContext {
    /// Adds a record to what the agent reads.
    #[inline(always)]
    pub fn write<T>(&self, record: &T) {
        let (record, length) = (core::ptr::from_ref(record), size_of::<T>() as u32);
        // SAFETY: the kernel passes a valid context, and the record is as long as stated.
        unsafe { bpf_seq_write(*self.meta, record.cast(), length) };
    }
}
