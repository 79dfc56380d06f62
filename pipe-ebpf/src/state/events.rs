//! The ring buffer, and the caps that keep an overloaded node from paying more for it.

use core::hint::cold_path;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use pipe_common::event::{Episode, Wait};
use pipe_common::state::Loss;

use super::cpu::Cpu;
use crate::kernel::config;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// A CPU that was past the cap shows only some of its waits anyway, and has no time to spare.
const OVERLOADED_SHARE: u32 = 8;

#[inline(always)]
pub fn renew_caps(cpu: Cpu) {
    let cap = config!(waits_per_second);
    let was_overloaded = cpu.long_waits.get() > cap;
    (cpu.waits_allowed).set(if was_overloaded {
        cap / OVERLOADED_SHARE
    } else {
        cap
    });
    cpu.long_waits.set(0);
    cpu.episodes_sent.set(0);
    cpu.longest_sent.set(0);
}

/// Whether a wait is to be sent by itself. Past the cap, only one that is clearly the longest of
/// the second still is, so that the worst wait is never missing.
#[inline(always)]
pub fn admits_wait(cpu: Cpu, duration: u64) -> bool {
    if duration < config!(event_threshold) {
        return false;
    }
    cold_path();
    let (earlier, longest) = (cpu.long_waits.get(), cpu.longest_sent.get());
    cpu.long_waits.set(earlier.wrapping_add(1));
    if earlier >= cpu.waits_allowed.get() && duration <= longest + longest / 8 {
        cpu.lose(Loss::RateCap);
        return false;
    }
    cpu.longest_sent.set(longest.max(duration));
    true
}

/// Whether a part of a wait is as long as an event, on a CPU that is within the cap.
#[inline(always)]
pub fn has_time_for(cpu: Cpu, duration: u64) -> bool {
    duration >= config!(event_threshold) && cpu.long_waits.get() < cpu.waits_allowed.get()
}

#[inline(always)]
pub fn send_wait(cpu: Cpu, wait: &Wait) -> bool {
    send(cpu, wait)
}

#[inline(always)]
pub fn send_episode(cpu: Cpu, episode: &Episode) -> bool {
    let sent = cpu.episodes_sent.get();
    if sent >= config!(episodes_per_second) {
        cpu.lose(Loss::RateCap);
        return false;
    }
    cpu.episodes_sent.set(sent + 1);
    send(cpu, episode)
}

#[inline(always)]
fn send<T>(cpu: Cpu, event: &T) -> bool {
    let sent = EVENTS.output::<T>(event, BPF_RB_NO_WAKEUP.into()).is_ok();
    if !sent {
        cpu.lose(Loss::RingFull);
    }
    sent
}
