//! A `sched_switch` program that does nothing: the floor in the benchmark. It is not shipped.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod program {
    #[aya_ebpf::macros::btf_tracepoint(function = "sched_switch")]
    fn empty_hook(_: aya_ebpf::programs::BtfTracePointContext) -> i32 {
        0
    }

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        loop {}
    }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
