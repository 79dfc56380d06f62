//! Adding to a cgroup's counters.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{
    self, CULPRIT_WAYS, CgroupIndex, IDLE, INDEX_MASK, Key, LINES, PerCpuCounters,
    READINGS_PER_ADDITION, RESERVOIR_WAY, SPARES, SharedCounters, WAYS, column, quad,
};
use pipe_common::draw::random_below;
use pipe_common::word::Word;

use super::cpu::Cpu;
use super::history::pipe_holder_at;
use super::{array, done, opaque, wrapped};

/// A reservoir is closed at this size, so any waiting that does harm rests on many draws a second.
const RESERVOIR_TIME: u64 = 1_000_000;

#[map]
static SHARED_COUNTERS: Array<SharedCounters> = array(1);

#[inline(always)]
fn table(cpu: Cpu) -> &'static PerCpuCounters {
    &cpu.state.counters[wrapped::<2>(cpu.seen_generation.get().into())]
}

#[inline(always)]
fn line(cpu: Cpu, cgroup_index: CgroupIndex) -> &'static [Word<u64>; WAYS] {
    &table(cpu).lines[wrapped::<LINES>(cgroup_index.into())]
}

#[inline(always)]
fn entry(cpu: Cpu, key: Key) -> &'static Word<u64> {
    &line(cpu, key.cgroup_index())[wrapped::<WAYS>(key.way() as u64)]
}

#[inline(always)]
pub fn add(cpu: Cpu, key: Key, amount: u64) {
    let entry = entry(cpu, key);
    let resident = entry.get();
    if let Some(sum) = counter::added(resident, key, amount) {
        entry.set(sum);
    } else if let Some(fresh) = counter::added(0, key, amount) {
        entry.set(fresh);
        pipe_count_aside(cpu.index, resident);
    } else {
        pipe_count_shared(cpu.index, key.0, amount);
    }
}

#[inline(always)]
pub fn add_wait(cpu: Cpu, cgroup_index: CgroupIndex, bucket: u32) {
    let (key, one) = quad::one(cgroup_index, bucket);
    let entry = entry(cpu, key);
    let resident = entry.get();
    if let Some(sum) = counter::added(resident, key, one).filter(|&sum| quad::has_room(sum)) {
        entry.set(sum);
    } else if let Some(fresh) = counter::added(0, key, one) {
        entry.set(fresh);
        pipe_count_aside(cpu.index, resident);
    }
}

/// Adds a wait to its cgroup's reservoir, all of which goes to the holder at one random instant in it.
/// That is right on average, and most waits need no search for a holder and push out no counter.
#[inline(always)]
pub fn add_to_pool(cpu: Cpu, cgroup_index: CgroupIndex, from: u64, to: u64) {
    let entry = &line(cpu, cgroup_index)[RESERVOIR_WAY];
    let (time, resident) = (to - from, entry.get());
    let (mut key, mut gathered) = counter::unpack(resident);
    if key.cgroup_index() != cgroup_index || gathered + time > RESERVOIR_TIME {
        pipe_count_aside(cpu.index, resident);
        gathered = 0;
    }
    let instant = random_below(gathered + time, to);
    if instant < time {
        let holder = pipe_holder_at(cpu.index, from + instant);
        key = Key::new(cgroup_index, column::HELD_BY + holder);
    }
    let sum = counter::added(0, key, gathered + time);
    entry.set(sum.unwrap_or(0));
    if sum.is_none() {
        pipe_count_shared(cpu.index, key.0, time);
    }
}

/// Keeps an entry that was pushed out of its line.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_count_aside(cpu: u32, entry: u64) -> i32 {
    let Some(cpu) = Cpu::get(cpu) else { return 0 };
    let keep = |(key, amount): (Key, u64)| {
        let spare = &table(cpu).spares[wrapped::<SPARES>(key.spare() as u64)];
        match counter::added(spare.get(), key, amount) {
            Some(sum) => spare.set(sum),
            None => _ = pipe_count_shared(cpu.index, key.0, amount),
        }
    };
    let (key, amount) = counter::unpack(entry);
    match quad::spread(key, amount) {
        Some(counts) => counts.into_iter().filter(|it| it.1 != 0).for_each(keep),
        None => keep((key, amount)),
    }
    done()
}

/// [`add`], for loops and rare paths.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn pipe_count(cpu: u32, key: u32, amount: u64) -> i32 {
    if amount != 0
        && let Some(cpu) = Cpu::get(cpu)
    {
        add(cpu, Key(key), amount);
    }
    done()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_count_shared(cpu: u32, key: u32, amount: u64) -> i32 {
    let key = Key(key);
    let (Some(cpu), Some(shared)) = (Cpu::get(cpu), SHARED_COUNTERS.get(key.cgroup_index())) else {
        return 0;
    };
    let (column, noise) = (key.column(), cpu.clock.get());

    if let Some(count) = shared.counts.get(opaque(column.into()) as usize) {
        count.add(amount as u32);
    } else if column < column::HELD_BY {
        let index = opaque(column.wrapping_sub(column::CPU_SLICES).into());
        if let Some(time) = shared.times.get(index as usize) {
            time.add(amount);
        }
    } else {
        let holder = column & INDEX_MASK;
        if holder == key.cgroup_index() {
            shared.waited_for_itself.add(amount);
        } else if holder == IDLE {
            shared.waited_for_wakeup.add(amount);
        } else {
            let way = wrapped::<CULPRIT_WAYS>(holder.into());
            let (name, time) = (&shared.culprits[way], &shared.culprit_times[way]);
            if name.get() != holder as u16 && random_below(time.get() + amount, noise) < amount {
                name.set(holder as u16);
            }
            time.add(amount);
        }
    }
    if shared.readings_due.get() != READINGS_PER_ADDITION {
        shared.readings_due.set(READINGS_PER_ADDITION);
    }
    done()
}
