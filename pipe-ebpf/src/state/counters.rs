//! Adding to a cgroup's counters.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{self, CULPRIT_WAYS, IDLE, Key, Row, SLOT_MASK, TABLE_ENTRIES, column};

use super::cpu::Cpu;
use super::{array, done, opaque, random_below, wrapped};

#[map]
static ROWS: Array<Row> = array(1);

#[inline(always)]
pub fn add(cpu: Cpu, key: Key, amount: u64) {
    let table = &cpu.tables[wrapped::<2>(cpu.seen_generation.get().into())];
    let entry = &table[wrapped::<TABLE_ENTRIES>(counter::table_index(key) as u64)];
    match counter::added(entry.get(), key, amount) {
        Some(sum) => entry.set(sum),
        None => _ = pipe_count_in_row(key.0, amount, cpu.clock.get()),
    }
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
extern "C" fn pipe_count_in_row(key: u32, amount: u64, noise: u64) -> i32 {
    let key = Key(key);
    let Some(row) = ROWS.get(key.slot()) else {
        return 0;
    };
    let column = key.column();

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
    done()
}
