//! Adding to a cgroup's counters.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{
    self, CULPRIT_WAYS, IDLE, Key, LINES, POOL_WAY, READINGS_PER_ADDITION, Row, SLOT_MASK, SPARES,
    Slot, Table, WAYS, column, quad,
};
use pipe_common::draw::random_below;
use pipe_common::word::Word;

use super::cpu::Cpu;
use super::history::pipe_holder_at;
use super::{array, done, opaque, wrapped};

/// A pool is closed at this size, so any waiting that does harm rests on many draws a second.
const POOL_TIME: u64 = 1_000_000;

#[map]
static ROWS: Array<Row> = array(1);

#[inline(always)]
fn table(cpu: Cpu) -> &'static Table {
    &cpu.state.tables[wrapped::<2>(cpu.seen_generation.get().into())]
}

#[inline(always)]
fn line(cpu: Cpu, slot: Slot) -> &'static [Word<u64>; WAYS] {
    &table(cpu).lines[wrapped::<LINES>(slot.into())]
}

#[inline(always)]
fn entry(cpu: Cpu, key: Key) -> &'static Word<u64> {
    &line(cpu, key.slot())[wrapped::<WAYS>(key.way() as u64)]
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
        pipe_count_in_row(cpu.index, key.0, amount);
    }
}

#[inline(always)]
pub fn add_wait(cpu: Cpu, slot: Slot, bucket: u32) {
    let (key, one) = quad::one(slot, bucket);
    let entry = entry(cpu, key);
    let resident = entry.get();
    if let Some(sum) = counter::added(resident, key, one).filter(|&sum| quad::has_room(sum)) {
        entry.set(sum);
    } else if let Some(fresh) = counter::added(0, key, one) {
        entry.set(fresh);
        pipe_count_aside(cpu.index, resident);
    }
}

/// Adds a wait to its cgroup's pool, all of which goes to the holder at one random instant in it.
/// That is right on average, and most waits need no search for a holder and push out no counter.
#[inline(always)]
pub fn add_to_pool(cpu: Cpu, slot: Slot, from: u64, to: u64) {
    let entry = &line(cpu, slot)[POOL_WAY];
    let (time, resident) = (to - from, entry.get());
    let (mut key, mut pooled) = counter::unpack(resident);
    if key.slot() != slot || pooled + time > POOL_TIME {
        pipe_count_aside(cpu.index, resident);
        pooled = 0;
    }
    let instant = random_below(pooled + time, to);
    if instant < time {
        let holder = pipe_holder_at(cpu.index, from + instant);
        key = Key::new(slot, column::HELD_BY + holder);
    }
    let sum = counter::added(0, key, pooled + time);
    entry.set(sum.unwrap_or(0));
    if sum.is_none() {
        pipe_count_in_row(cpu.index, key.0, time);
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
            None => _ = pipe_count_in_row(cpu.index, key.0, amount),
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
extern "C" fn pipe_count_in_row(cpu: u32, key: u32, amount: u64) -> i32 {
    let key = Key(key);
    let (Some(cpu), Some(row)) = (Cpu::get(cpu), ROWS.get(key.slot())) else {
        return 0;
    };
    let (column, noise) = (key.column(), cpu.clock.get());

    if let Some(count) = row.counts.get(opaque(column.into()) as usize) {
        count.add(amount as u32);
    } else if column < column::HELD_BY {
        let index = opaque(column.wrapping_sub(column::CPU_SLICES).into());
        if let Some(time) = row.times.get(index as usize) {
            time.add(amount);
        }
    } else {
        let holder = column & SLOT_MASK;
        if holder == key.slot() {
            row.waited_for_itself.add(amount);
        } else if holder == IDLE {
            row.waited_for_wakeup.add(amount);
        } else {
            let way = wrapped::<CULPRIT_WAYS>(holder.into());
            let (name, time) = (&row.culprits[way], &row.culprit_times[way]);
            if name.get() != holder as u16 && random_below(time.get() + amount, noise) < amount {
                name.set(holder as u16);
            }
            time.add(amount);
        }
    }
    if row.readings_due.get() != READINGS_PER_ADDITION {
        row.readings_due.set(READINGS_PER_ADDITION);
    }
    done()
}
