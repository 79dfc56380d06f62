//! Adding to a cgroup's counters. [`crate::counter`] describes the three places that they live in.

use core::hint::cold_path;

use super::cpu::Cpu;
use super::maps::Maps;
use super::verifier::{opaque, wrapped};
use crate::bucket;
use crate::counter::{
    self, CULPRIT_WAYS, CgroupIndex, CounterLine, IDLE, INDEX_MASK, Key, PerCpuCounters,
    READINGS_PER_ADDITION, SharedCounters, WAYS, column, quad, way,
};
use crate::draw::random_below;
use crate::word::Word;

/// A reservoir is counted and started afresh at this size. So waiting that is long enough to do
/// harm is blamed by many draws a second, and chance evens out.
const RESERVOIR_TIME: u64 = 1_000_000;

/// A cgroup's line among this CPU's counters of the current generation.
pub(super) struct Line<'m, M> {
    cpu: Cpu<'m, M>,
    index: CgroupIndex,
    entries: &'m CounterLine,
}

impl<'m, M: Maps> Line<'m, M> {
    #[inline(always)]
    pub fn of(cpu: Cpu<'m, M>, index: CgroupIndex) -> Option<Self> {
        let counters = PerCpuCounters::with_lines(cpu.maps.lines_per_cpu());
        let position = cpu.first_line.get() + counters.line_of(index);
        let entries = cpu.maps.counter_line(position)?;
        Some(Self {
            cpu,
            index,
            entries,
        })
    }

    #[inline(always)]
    pub fn add_cpu_time(&self, slice: u32, time: u64) {
        let key = Key::new(self.index, column::CPU_SLICES + slice);
        self.add(key, &self.entries[way::CPU_TIME], time, |_| true);
    }

    /// The cgroup waited for `time` while `holder` had the CPU.
    #[inline(always)]
    pub fn add_blame(&self, holder: CgroupIndex, time: u64) {
        let key = Key::new(self.index, column::HELD_BY + holder);
        self.add(key, self.entry(way::of_holder(holder)), time, |_| true);
    }

    /// Counts one wait in the cgroup's histogram.
    #[inline(always)]
    pub fn add_wait(&self, duration: u64) {
        let (key, one) = quad::one(self.index, bucket::of(duration) as u32);
        self.add(
            key,
            self.entry(way::of_other(key.column())),
            one,
            quad::has_room,
        );
    }

    /// Blames a short wait that saw several holders, by reservoir sampling.
    ///
    /// The cgroup's reservoir sums such waits, and names the holder at one random instant of all the
    /// time in it. That is right on average. It is cheap because the instant seldom falls in the newest
    /// wait, so most waits need no search of the history and push no counter out of the line.
    #[inline(always)]
    pub fn add_to_reservoir(&self, from: u64, to: u64) {
        let (cpu, index, entry) = (self.cpu, self.index, &self.entries[way::RESERVOIR]);
        let (time, resident) = (to - from, entry.get());
        let (mut key, mut gathered) = counter::unpack(resident);
        if resident == 0 {
            self.mark();
        } else if key.cgroup_index() != index || gathered + time > RESERVOIR_TIME {
            cpu.maps.pipe_count_aside(cpu.number, resident);
            gathered = 0;
        }
        let instant = random_below(gathered + time, to);
        if instant < time {
            let holder = cpu.maps.pipe_holder_at(cpu.number, from + instant);
            key = Key::new(index, column::HELD_BY + holder);
        }
        let sum = counter::added(0, key, gathered + time);
        entry.set(sum.unwrap_or(0));
        if sum.is_none() {
            cpu.maps.pipe_count_shared(cpu.number, key.0, time);
        }
    }

    /// The common case, in which the counter is in its way of the line already.
    #[inline(always)]
    fn add(&self, key: Key, entry: &Word<u64>, amount: u64, fits: impl Fn(u64) -> bool) {
        match counter::added_to_resident(entry.get(), key, amount) {
            Some(sum) if fits(sum) => entry.set(sum),
            _ => {
                cold_path();
                self.cpu.maps.pipe_count(self.cpu.number, key.0, amount);
            }
        }
    }

    #[inline(always)]
    fn mark(&self) {
        let counters = PerCpuCounters::with_lines(self.cpu.maps.lines_per_cpu());
        if let Some(marks) = marks_of(self.cpu) {
            counter::mark(marks, counters.line_of(self.index));
        }
    }

    #[inline(always)]
    fn entry(&self, way: usize) -> &'m Word<u64> {
        &self.entries[wrapped::<WAYS>(way as u64)]
    }
}

#[inline(always)]
fn marks_of<'m>(cpu: Cpu<'m, impl Maps>) -> Option<&'m CounterLine> {
    let counters = PerCpuCounters::with_lines(cpu.maps.lines_per_cpu());
    (cpu.maps).counter_line(cpu.first_line.get() + counters.marks())
}

/// Adds to any counter. If another counter is in its way, that one is set aside.
#[inline(always)]
pub fn count(maps: &impl Maps, cpu: u32, key: u32, amount: u64) -> Option<()> {
    if amount == 0 {
        return None;
    }
    let (cpu, key) = (Cpu::get(maps, cpu)?, Key(key));
    let line = Line::of(cpu, key.cgroup_index())?;
    let entry = line.entry(key.way());
    let resident = entry.get();
    if resident == 0 {
        line.mark();
    }
    let fits = |&sum: &u64| !quad::is_one(key) || quad::has_room(sum);
    if let Some(sum) = counter::added(resident, key, amount).filter(fits) {
        entry.set(sum);
    } else if let Some(fresh) = counter::added(0, key, amount) {
        entry.set(fresh);
        maps.pipe_count_aside(cpu.number, resident);
    } else {
        maps.pipe_count_shared(cpu.number, key.0, amount);
    }
    Some(())
}

/// Keeps an entry that was pushed out of its line: among the spares, or else in shared counters.
#[inline(always)]
pub fn count_aside(maps: &impl Maps, cpu: u32, entry: u64) -> Option<()> {
    let cpu = Cpu::get(maps, cpu)?;
    let counters = PerCpuCounters::with_lines(maps.lines_per_cpu());
    let marks = marks_of(cpu)?;
    counter::for_each_in(entry, |key, amount| {
        let (line, way) = counters.spare_of(key);
        counter::mark(marks, line);
        let Some(line) = maps.counter_line(cpu.first_line.get() + line) else {
            return;
        };
        let spare = &line[wrapped::<WAYS>(way.into())];
        match counter::added(spare.get(), key, amount) {
            Some(sum) => spare.set(sum),
            None => maps.pipe_count_shared(cpu.number, key.0, amount),
        }
    });
    Some(())
}

/// Adds to the counters that all CPUs share, atomically.
#[inline(always)]
pub fn count_shared(maps: &impl Maps, cpu: u32, key: u32, amount: u64) -> Option<()> {
    let (key, noise) = (Key(key), maps.cpu(cpu)?.clock.get());
    let (shared, column) = (maps.shared_counters(key.cgroup_index())?, key.column());

    if let Some(count) = shared.counts.get(opaque(column.into()) as usize) {
        count.add(amount as u32);
    } else if column < column::HELD_BY {
        let position = opaque(column.wrapping_sub(column::CPU_SLICES).into());
        shared.times.get(position as usize)?.add(amount);
    } else if column & INDEX_MASK == key.cgroup_index() {
        shared.waited_for_itself.add(amount);
    } else if column & INDEX_MASK == IDLE {
        shared.waited_for_wakeup.add(amount);
    } else {
        add_culprit(shared, column & INDEX_MASK, amount, noise);
    }
    if shared.readings_due.get() != READINGS_PER_ADDITION {
        shared.readings_due.set(READINGS_PER_ADDITION);
    }
    Some(())
}

#[inline(always)]
fn add_culprit(shared: &SharedCounters, culprit: CgroupIndex, amount: u64, noise: u64) {
    let way = wrapped::<CULPRIT_WAYS>(culprit.into());
    let (name, time) = (&shared.culprits[way], &shared.culprit_times[way]);
    if name.get() != culprit as u16 && random_below(time.get() + amount, noise) < amount {
        name.set(culprit as u16);
    }
    time.add(amount);
}
