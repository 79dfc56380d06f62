//! The maps as plain memory, and as much of the agent as it takes to read them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytemuck::Zeroable;

use super::structures::SimulatedQueue;
use crate::counter::{self, CgroupIndex, CounterLine, Key, PerCpuCounters, SharedCounters};
use crate::event::{Episode, Wait};
use crate::kernel::global_functions::GlobalFunctions;
use crate::kernel::maps::{Maps, Settings};
use crate::kernel::records::{EpisodeLog, HistoryRing, QueueState, Scratch, ThreadRecord};
use crate::kernel::scheduler::Group;
use crate::kernel::{blame, counters, cpu_time, episodes, history, queue_state, threads};
use crate::state::{Cpu, CssRecord, IndexOwner, Loss};
use crate::word::Word;

/// Css ids, indexes and queue states for each CPU.
const CGROUPS: u32 = 64;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub cpus: u32,
    pub lines_per_cpu: u32,
    pub thread_line_bits: u32,
    pub displaced_threads: usize,
    pub event_threshold: u64,
    pub events_per_second: u32,
    /// How many events the ring buffer takes between two readings.
    pub ring: usize,
}

impl Sizes {
    /// Every wait is an event, and nothing runs out.
    pub fn ample(cpus: u32) -> Self {
        Self {
            cpus,
            lines_per_cpu: 16,
            thread_line_bits: 10,
            displaced_threads: 1024,
            event_threshold: 0,
            events_per_second: u32::MAX,
            ring: usize::MAX,
        }
    }
}

pub struct Memory {
    pub sizes: Sizes,
    cpus: Vec<Cpu>,
    histories: Vec<HistoryRing>,
    episode_logs: Vec<EpisodeLog>,
    scratches: Vec<Scratch>,
    lines: Vec<CounterLine>,
    queue_states: Vec<QueueState>,
    shared: Vec<SharedCounters>,
    css_records: Vec<CssRecord>,
    owners: Vec<IndexOwner>,
    free_indexes: RefCell<Vec<CgroupIndex>>,
    threads: Vec<ThreadRecord>,
    displaced: Vec<ThreadRecord>,
    /// Where each thread is in `displaced`, and which places are free.
    displaced_at: RefCell<(BTreeMap<u32, usize>, Vec<usize>)>,
    pub waits: RefCell<Vec<Wait>>,
    pub episodes: RefCell<Vec<Episode>>,
    in_ring: Cell<usize>,
    generation: u16,
}

fn zeros<T: Zeroable>(count: u32) -> Vec<T> {
    (0..count).map(|_| T::zeroed()).collect()
}

impl Memory {
    pub fn new(sizes: Sizes) -> Self {
        let mut memory = Self {
            sizes,
            cpus: zeros(sizes.cpus),
            histories: zeros(sizes.cpus),
            episode_logs: zeros(sizes.cpus),
            scratches: zeros(sizes.cpus + 1),
            lines: zeros(PerCpuCounters::with_lines(sizes.lines_per_cpu).total(sizes.cpus)),
            queue_states: zeros(sizes.cpus * CGROUPS),
            shared: zeros(CGROUPS),
            css_records: zeros(CGROUPS),
            owners: zeros(CGROUPS),
            free_indexes: RefCell::new((1..CGROUPS).rev().collect()),
            threads: zeros(4 << sizes.thread_line_bits),
            displaced: zeros(sizes.displaced_threads as u32),
            displaced_at: RefCell::new((BTreeMap::new(), (0..sizes.displaced_threads).collect())),
            waits: RefCell::default(),
            episodes: RefCell::default(),
            in_ring: Cell::new(0),
            generation: 0,
        };
        memory.read(|_, _| {});
        memory
    }

    /// Begins a generation, and empties the counters of the previous one.
    pub fn read(&mut self, mut each: impl FnMut(Key, u64)) {
        let layout = PerCpuCounters::with_lines(self.sizes.lines_per_cpu);
        for (number, cpu) in (0..).zip(&self.cpus) {
            cpu.generation.set(self.generation + 1);
            let set = &self.lines[layout.start(number, self.generation) as usize..];
            counter::take_marked(&set[layout.marks() as usize], |line| {
                (set[line].iter()).for_each(|word| counter::for_each_in(word.take(), &mut each));
            });
            let mut words = set[..layout.length() as usize].as_flattened().iter();
            assert!(words.all(|word| word.get() == 0), "a line has no mark");
        }
        for (index, shared) in (0..).zip(&self.shared) {
            shared.drain(index, &mut each);
        }
        self.generation += 1;
        self.in_ring.set(0);
    }

    pub fn set_origin(&self, origin: u64) {
        self.cpus.iter().for_each(|cpu| cpu.origin.set(origin));
    }

    pub fn cgroup_id(&self, index: CgroupIndex) -> u64 {
        self.owners[index as usize].cgroup_id.get()
    }

    pub fn losses(&self, loss: Loss) -> u32 {
        self.cpus
            .iter()
            .map(|cpu| cpu.losses[loss as usize].get())
            .sum()
    }

    pub fn displaced_ids(&self) -> Vec<u32> {
        self.displaced_at.borrow().0.keys().copied().collect()
    }

    fn send<T>(&self, events: &RefCell<Vec<T>>, event: T) -> bool {
        let has_room = self.in_ring.get() < self.sizes.ring;
        if has_room {
            self.in_ring.set(self.in_ring.get() + 1);
            events.borrow_mut().push(event);
        }
        has_room
    }
}

pub fn wait_in(scratch: &Scratch) -> Wait {
    Wait {
        end: scratch.end.get(),
        duration: scratch.duration.get(),
        throttled: scratch.throttled.get(),
        thread_id: scratch.thread_id.get(),
        cgroup_index: scratch.cgroup_index.get(),
        thread_name: bytemuck::cast(scratch.thread_name.each_ref().map(Word::get)),
        cpu: scratch.cpu.get(),
        holder_count: scratch.holder_count.get(),
        holders: scratch.holders.each_ref().map(Word::get),
    }
}

macro_rules! look_ups {
    ($($name:ident: $field:ident -> $value:ty,)+) => {$(
        fn $name(&self, key: u32) -> Option<&$value> {
            self.$field.get(key as usize)
        }
    )+};
}

impl Maps for Memory {
    look_ups! {
        cpu: cpus -> Cpu,
        history: histories -> HistoryRing,
        episode_log: episode_logs -> EpisodeLog,
        scratch: scratches -> Scratch,
        counter_line: lines -> CounterLine,
        queue_state: queue_states -> QueueState,
        shared_counters: shared -> SharedCounters,
        css_record: css_records -> CssRecord,
        index_owner: owners -> IndexOwner,
        thread_record: threads -> ThreadRecord,
    }

    fn take_free_index(&self) -> Option<CgroupIndex> {
        self.free_indexes.borrow_mut().pop()
    }

    fn displaced_thread(&self, id: u32) -> Option<&ThreadRecord> {
        Some(&self.displaced[*self.displaced_at.borrow().0.get(&id)?])
    }

    /// A full map forgets the lowest id, which stands in for the least recently used.
    fn insert_displaced_thread(&self, id: u32, record: &ThreadRecord) -> bool {
        let (places, free) = &mut *self.displaced_at.borrow_mut();
        let place = places.remove(&id).or_else(|| free.pop());
        let Some(place) = place.or_else(|| Some(places.pop_first()?.1)) else {
            return false;
        };
        places.insert(id, place);
        self.displaced[place]
            .id_and_delay
            .set(record.id_and_delay.get());
        self.displaced[place].carried.set(record.carried.get());
        true
    }

    fn remove_displaced_thread(&self, id: u32) {
        let (places, free) = &mut *self.displaced_at.borrow_mut();
        free.extend(places.remove(&id));
    }

    fn send_wait(&self, wait: &Scratch) -> bool {
        self.send(&self.waits, wait_in(wait))
    }

    fn send_episode(&self, episode: &Episode) -> bool {
        self.send(&self.episodes, *episode)
    }

    fn group_at(&self, _: u64) -> impl Group {
        SimulatedQueue::default()
    }

    fn barrier(&self) {}
}

impl Settings for Memory {
    fn cpus(&self) -> u32 {
        self.sizes.cpus
    }
    fn queues_per_cpu(&self) -> u32 {
        CGROUPS
    }
    fn lines_per_cpu(&self) -> u32 {
        self.sizes.lines_per_cpu
    }
    fn thread_line_bits(&self) -> u32 {
        self.sizes.thread_line_bits
    }
    fn event_threshold(&self) -> u64 {
        self.sizes.event_threshold
    }
    fn waits_per_second(&self) -> u32 {
        self.sizes.events_per_second
    }
    fn episodes_per_second(&self) -> u32 {
        self.sizes.events_per_second
    }
}

macro_rules! call_directly {
    (
        without_result { $($procedure:ident($($a:ident: $a_type:ty),+) = $procedure_code:path;)+ }
        with_result { $($function:ident($($b:ident: $b_type:ty),+) = $function_code:path;)+ }
    ) => {
        impl GlobalFunctions for Memory {
            $(fn $procedure(&self, $($a: $a_type),+) { $procedure_code(self, $($a),+); })+
            $(fn $function(&self, $($b: $b_type),+) -> u32 { $function_code(self, $($b),+) })+
        }
    };
}

crate::with_global_functions!(call_directly);
