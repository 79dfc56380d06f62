//! The logic of the kernel programs. Start reading at [`hooks`]; docs/design.md has an example.
//!
//! The code is generic over two things: the [`maps`] that it keeps its state in, and the
//! [`scheduler`]'s structures that it reads. `pipe-ebpf` supplies the real ones. The tests supply
//! plain memory and a simulated scheduler, so they run the very code that runs in the kernel.
//!
//! The eBPF verifier shapes the style. Everything is inlined, except for the
//! [`global_functions`], which hold the loops. Nothing may panic. A map look-up returns an `Option`
//! even where it cannot fail, which is why many functions return `Option<()>`.

pub mod blame;
pub mod counters;
mod cpu;
pub mod cpu_time;
pub mod episodes;
mod events;
pub mod global_functions;
pub mod history;
pub mod hooks;
pub mod maps;
pub mod queue_state;
pub mod records;
pub mod scheduler;
#[cfg(test)]
mod tests;
pub mod threads;
#[allow(unsafe_code)]
pub mod verifier;
