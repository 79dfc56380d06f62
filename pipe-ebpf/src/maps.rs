//! The maps, and the global functions that work on them. The loader sizes the maps that are
//! declared here with one entry; the agent's `sizes.rs` says how.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap, RingBuf, Stack};
use pipe_common::counter::{CgroupIndex, CounterLine, SharedCounters};
use pipe_common::event::Episode;
use pipe_common::kernel::global_functions::GlobalFunctions;
use pipe_common::kernel::maps::{Maps, Settings};
use pipe_common::kernel::records::{EpisodeLog, HistoryRing, QueueState, Scratch, ThreadRecord};
use pipe_common::kernel::scheduler::Group;
use pipe_common::kernel::verifier::opaque;
use pipe_common::kernel::{blame, counters, cpu_time, episodes, history, queue_state, threads};
use pipe_common::state::{CSS_IDS, Cpu, CssRecord, IndexOwner, TaskIterRequest};

use crate::config::config;
use crate::fields::{Probed, TaskGroup};

#[map]
static CPUS: Array<Cpu> = array(1);
#[map]
static HISTORIES: Array<HistoryRing> = array(1);
#[map]
static EPISODES: Array<EpisodeLog> = array(1);
#[map]
static SCRATCH: Array<OwnCacheLines<Scratch>> = array(1);
#[map]
static COUNTER_LINES: Array<CounterLine> = array(1);
#[map]
static QUEUE_STATES: Array<QueueState> = array(1);

#[map]
static SHARED_COUNTERS: Array<SharedCounters> = array(1);
#[map]
static CSS_RECORDS: Array<CssRecord> = array(CSS_IDS);
#[map]
static INDEX_OWNERS: Array<IndexOwner> = array(1);
#[map]
static FREE_INDEXES: Stack<CgroupIndex> = Stack::with_max_entries(1, 0);

#[map]
static THREADS: Array<ThreadRecord> = array(1);
#[map]
static DISPLACED: LruHashMap<u32, ThreadRecord> = LruHashMap::with_max_entries(1, 0);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static TASK_ITER_REQUEST: Array<TaskIterRequest> = array(1);

/// Always empty. Only its lock is used; see [`Kernel::barrier`].
#[map]
static BARRIER: Stack<u32> = Stack::with_max_entries(1, 0);

/// An array that the agent can map. That also makes it start at a page boundary.
const fn array<T>(entries: u32) -> Array<T> {
    Array::with_max_entries(entries, BPF_F_MMAPABLE)
}

#[repr(C, align(64))]
struct OwnCacheLines<T>(T);

/// The maps above, as the logic in `pipe_common::kernel` wants them.
pub struct Kernel;

macro_rules! look_ups {
    ($($name:ident: $map:ident -> $value:ty,)+) => {$(
        #[inline(always)]
        fn $name(&self, key: u32) -> Option<&$value> {
            $map.get(key)
        }
    )+};
}

impl Maps for Kernel {
    look_ups! {
        cpu: CPUS -> Cpu,
        history: HISTORIES -> HistoryRing,
        episode_log: EPISODES -> EpisodeLog,
        counter_line: COUNTER_LINES -> CounterLine,
        queue_state: QUEUE_STATES -> QueueState,
        shared_counters: SHARED_COUNTERS -> SharedCounters,
        css_record: CSS_RECORDS -> CssRecord,
        index_owner: INDEX_OWNERS -> IndexOwner,
        thread_record: THREADS -> ThreadRecord,
    }

    #[inline(always)]
    fn scratch(&self, number: u32) -> Option<&Scratch> {
        SCRATCH.get(number).map(|padded| &padded.0)
    }

    #[inline(always)]
    fn take_free_index(&self) -> Option<CgroupIndex> {
        FREE_INDEXES.pop().ok().flatten()
    }

    #[inline(always)]
    fn group_at(&self, address: u64) -> impl Group {
        TaskGroup::<Probed>::at(address as usize)
    }

    #[inline(always)]
    fn displaced_thread(&self, id: u32) -> Option<&ThreadRecord> {
        // SAFETY: a preallocated map never frees its memory, and a record is `Word`s, which may
        // change at any time. One that is evicted while in use costs a wrong figure at worst.
        unsafe { DISPLACED.get(id) }
    }

    #[inline(always)]
    fn insert_displaced_thread(&self, id: u32, record: &ThreadRecord) -> bool {
        DISPLACED.insert(id, record, 0).is_ok()
    }

    #[inline(always)]
    fn remove_displaced_thread(&self, id: u32) {
        _ = DISPLACED.remove(id);
    }

    #[inline(always)]
    fn send_wait(&self, wait: &Scratch) -> bool {
        EVENTS
            .output::<Scratch>(wait, BPF_RB_NO_WAKEUP.into())
            .is_ok()
    }

    #[inline(always)]
    fn send_episode(&self, episode: &Episode) -> bool {
        EVENTS
            .output::<Episode>(episode, BPF_RB_NO_WAKEUP.into())
            .is_ok()
    }

    /// eBPF on Linux 5.10 has no barrier instruction, and its one atomic, the add, orders nothing
    /// on arm64. But each of these calls takes and releases a spinlock, and the kernel's memory
    /// model orders what precedes an unlock against what follows the next lock.
    #[inline(always)]
    fn barrier(&self) {
        let mut unused = 0_u32;
        for _ in 0..2 {
            let (map, value) = ((&raw const BARRIER).cast_mut(), &raw mut unused);
            // SAFETY: `map` is a stack of `u32`s. Unlike aya's `pop`, this passes an initialized
            // value and does not branch on the result, which would multiply the verifier's work.
            unsafe { aya_ebpf::helpers::bpf_map_pop_elem(map.cast(), value.cast()) };
        }
    }
}

macro_rules! settings {
    ($($name:ident: $type:ty,)+) => {
        impl Settings for Kernel {$(
            #[inline(always)]
            fn $name(&self) -> $type {
                config!($name)
            }
        )+}
    };
}

settings! {
    cpus: u32,
    queues_per_cpu: u32,
    lines_per_cpu: u32,
    thread_line_bits: u32,
    event_threshold: u64,
    waits_per_second: u32,
    episodes_per_second: u32,
}

/// The result of a global function that has none to give, which old verifiers do not allow. It is
/// opaque, or the compiler would stop setting it.
#[inline(always)]
pub fn no_result() -> u32 {
    opaque(0) as u32
}

/// Makes each global function a symbol of its own, and has the trait call that symbol.
macro_rules! export {
    (
        without_result { $($procedure:ident($($a:ident: $a_type:ty),+) = $procedure_code:path;)+ }
        with_result { $($function:ident($($b:ident: $b_type:ty),+) = $function_code:path;)+ }
    ) => {
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $procedure($($a: $a_type),+) -> u32 {
                $procedure_code(&Kernel, $($a),+);
                no_result()
            }
        )+
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $function($($b: $b_type),+) -> u32 {
                $function_code(&Kernel, $($b),+)
            }
        )+
        impl GlobalFunctions for Kernel {
            $(
                #[inline(always)]
                fn $procedure(&self, $($a: $a_type),+) {
                    $procedure($($a),+);
                }
            )+
            $(
                #[inline(always)]
                fn $function(&self, $($b: $b_type),+) -> u32 {
                    $function($($b),+)
                }
            )+
        }
    };
}

pipe_common::with_global_functions!(export);
