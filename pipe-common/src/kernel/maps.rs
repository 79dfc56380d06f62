//! Where the programs keep their state. Every map is preallocated, because the hooks run under the
//! run-queue lock. An array look-up returns `None` only past the array's end.

use super::global_functions::GlobalFunctions;
use super::records::{EpisodeLog, HistoryRing, QueueState, Scratch, ThreadRecord};
use super::scheduler::Group;
use crate::counter::{CgroupIndex, CounterLine, SharedCounters};
use crate::event::Episode;
use crate::state::{Cpu, CssRecord, IndexOwner};

pub trait Maps: GlobalFunctions + Settings {
    fn cpu(&self, cpu: u32) -> Option<&Cpu>;
    fn history(&self, cpu: u32) -> Option<&HistoryRing>;
    fn episode_log(&self, cpu: u32) -> Option<&EpisodeLog>;
    /// There is one for each CPU, and after those one for the task iterator.
    fn scratch(&self, number: u32) -> Option<&Scratch>;
    fn counter_line(&self, position: u32) -> Option<&CounterLine>;
    fn queue_state(&self, position: u32) -> Option<&QueueState>;

    fn shared_counters(&self, index: CgroupIndex) -> Option<&SharedCounters>;
    fn css_record(&self, css_id: u32) -> Option<&CssRecord>;
    fn index_owner(&self, index: CgroupIndex) -> Option<&IndexOwner>;
    fn take_free_index(&self) -> Option<CgroupIndex>;
    /// The cgroup at a [`Group::parent_address`].
    fn group_at(&self, address: u64) -> impl Group;

    fn thread_record(&self, position: u32) -> Option<&ThreadRecord>;
    /// The hash map of threads whose place in the array another thread has.
    fn displaced_thread(&self, id: u32) -> Option<&ThreadRecord>;
    /// Returns whether it succeeded. A full map forgets the thread that was used least recently.
    fn insert_displaced_thread(&self, id: u32, record: &ThreadRecord) -> bool;
    fn remove_displaced_thread(&self, id: u32);

    /// Returns false if the ring buffer is full.
    fn send_wait(&self, wait: &Scratch) -> bool;
    /// Returns false if the ring buffer is full.
    fn send_episode(&self, episode: &Episode) -> bool;

    /// Orders all loads and stores before it against all after it, except an earlier store against
    /// a later load. It is too slow for the path that every switch takes.
    fn barrier(&self);
}

/// The fields of [`Config`](crate::config::Config) that the logic needs.
pub trait Settings {
    fn cpus(&self) -> u32;
    fn queues_per_cpu(&self) -> u32;
    fn lines_per_cpu(&self) -> u32;
    fn thread_line_bits(&self) -> u32;
    fn event_threshold(&self) -> u64;
    fn waits_per_second(&self) -> u32;
    fn episodes_per_second(&self) -> u32;
}
