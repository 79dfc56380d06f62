//! CPU usage: at each switch, the time since the last one goes to the cgroup that was running.

use core::hint::cold_path;

use super::counters::Line;
use super::cpu::Cpu;
use super::maps::Maps;
use crate::counter::{IDLE, Key, column};
use crate::slice;

/// Charges the CPU's holder for the run that ends `now`.
#[inline(always)]
pub(super) fn end_run(cpu: Cpu<impl Maps>, now: u64, task_clock: u64) {
    let used = task_clock.wrapping_sub(cpu.task_clock.get());
    let holder = cpu.holder();
    if now >= cpu.slice_end.get() {
        cold_path();
        cpu.maps.pipe_cross_slices(cpu.number, now, used);
    } else if holder != IDLE
        && let Some(line) = Line::of(cpu, holder)
    {
        line.add_cpu_time(cpu.slice_position.get().into(), used);
    }
    cpu.clock.set(now);
    cpu.task_clock.set(task_clock);
}

/// Moves on to the slice that `now` is in, and spreads the run over the slices that it touched.
#[inline(always)]
pub fn cross_slices(maps: &impl Maps, cpu: u32, now: u64, used: u64) -> Option<()> {
    let cpu = Cpu::get(maps, cpu)?;
    let number = now / slice::LENGTH;
    cpu.slice_end.set((number + 1) * slice::LENGTH);
    cpu.slice_position
        .set((number % slice::POSITIONS as u64) as u8);

    let holder = cpu.holder();
    if holder != IDLE {
        let from = now.saturating_sub(used);
        for position in 0..slice::POSITIONS {
            let key = Key::new(holder, column::CPU_SLICES + position as u32);
            maps.pipe_count(cpu.number, key.0, slice::share(from, now, position));
        }
    }
    Some(())
}
