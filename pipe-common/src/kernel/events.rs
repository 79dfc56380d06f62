//! Which waits and episodes go through the ring buffer as events.
//!
//! An event carries an exact duration and names its thread, but costs far more than a count in a
//! bucket. So each CPU has a cap for each second, and an overloaded node pays no more than a busy
//! one. What is not sent is still counted, and no total depends on the ring buffer.

use core::hint::cold_path;

use super::cpu::Cpu;
use super::maps::Maps;
use super::records::Scratch;
use crate::event::Episode;
use crate::state::Loss;

/// Decides whether a wait becomes an event, and counts it against the cap. Past the cap, a wait
/// that is clearly the longest of the second is still admitted, so the worst is never missing.
#[inline(always)]
pub fn admit_wait(cpu: Cpu<impl Maps>, duration: u64) -> bool {
    if duration < cpu.maps.event_threshold() {
        return false;
    }
    cold_path();
    let (earlier, longest) = (cpu.long_waits.get(), cpu.longest_sent.get());
    cpu.long_waits.set(earlier.wrapping_add(1));
    if earlier >= cpu.waits_allowed.get() && duration <= longest + longest / 8 {
        cpu.count_loss(Loss::RateCap);
        return false;
    }
    cpu.longest_sent.set(longest.max(duration));
    true
}

/// Whether a wait of this length is within the cap. Unlike [`admit_wait`], it counts nothing.
#[inline(always)]
pub fn would_admit_wait(cpu: Cpu<impl Maps>, duration: u64) -> bool {
    duration >= cpu.maps.event_threshold() && cpu.long_waits.get() < cpu.waits_allowed.get()
}

/// Returns whether the agent will get it.
#[inline(always)]
pub fn send_wait(cpu: Cpu<impl Maps>, wait: &Scratch) -> bool {
    count_if_full(cpu, cpu.maps.send_wait(wait))
}

/// Returns whether the agent will get it.
#[inline(always)]
pub fn send_episode(cpu: Cpu<impl Maps>, episode: &Episode) -> bool {
    let sent = cpu.episodes_sent.get();
    if sent >= cpu.maps.episodes_per_second() {
        cpu.count_loss(Loss::RateCap);
        return false;
    }
    cpu.episodes_sent.set(sent + 1);
    count_if_full(cpu, cpu.maps.send_episode(episode))
}

#[inline(always)]
fn count_if_full(cpu: Cpu<impl Maps>, was_sent: bool) -> bool {
    if !was_sent {
        cpu.count_loss(Loss::RingFull);
    }
    was_sent
}
