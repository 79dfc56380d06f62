//! What the threads of one cgroup did between two samples.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use pipe_core::model::scheduling::Threads;

use super::thread::Thread;

/// Follows a cgroup's threads from sample to sample. Where there are too many to read, it stays
/// with the active ones and tries the others in turns, newest first.
#[derive(Default)]
pub struct Watch {
    previous: BTreeMap<u32, Thread>,
    /// Those that are read next in any case: the active ones, and those read only once so far.
    kept: BTreeSet<u32>,
    /// The turns go on below this id.
    cursor: u32,
}

/// What one thread did.
struct Growth<'a> {
    thread: &'a Thread,
    ran: Duration,
    runnable: Duration,
    elapsed: Duration,
    sleeps: u64,
}

impl Watch {
    /// Reads `allowance` of the `members`, which are in rising order and together ran for `cpu`.
    /// Returns their summary, without a cpuset, and the busiest of them.
    pub fn read(
        &mut self,
        members: &[u32],
        allowance: usize,
        cpu: Duration,
        read: impl Fn(u32, Option<&Thread>) -> io::Result<Thread>,
    ) -> Option<(Threads, &Thread)> {
        let previous = std::mem::take(&mut self.previous);
        self.previous = (self.choose(members, allowance).into_iter())
            .filter_map(|id| Some((id, read(id, previous.get(&id)).ok()?)))
            .collect();
        let grown: Vec<_> = (self.previous.values())
            .filter_map(|thread| Growth::between(previous.get(&thread.id)?, thread))
            .collect();
        let longest = grown.iter().map(|it| it.runnable).max().unwrap_or_default();
        let active: Vec<_> = (grown.iter())
            .filter(|it| !it.runnable.is_zero() && it.runnable >= longest / 10)
            .collect();
        let fresh = self.previous.keys().filter(|id| !previous.contains_key(id));
        self.kept = (fresh.copied().chain(active.iter().map(|it| it.thread.id))).collect();

        // Some of the threads speak for all only if they did most of the work, or are mostly active.
        let ran: Duration = grown.iter().map(|it| it.ran).sum();
        if allowance < members.len() && ran < cpu / 2 && active.len() * 2 <= allowance {
            return None;
        }
        let busiest = active.iter().max_by_key(|it| (it.runnable, it.ran))?.thread;
        let real_time = grown.iter().filter(|it| it.thread.is_real_time);
        // Where short-lived processes do the work, as in a build, the lasting ones say nothing of it.
        let is_typical = ran >= cpu / 2 || allowance < members.len();
        let allowed = active
            .iter()
            .flat_map(|it| &it.thread.allowed)
            .copied()
            .collect();
        let active = if is_typical { &active[..] } else { &[] };
        let threads = Threads {
            active: active.len() as u32,
            saturated: active.iter().filter(|it| it.is_saturated()).count() as u32,
            sleeps: active.iter().map(|it| it.sleeps).sum(),
            sleeps_ever: active.iter().map(|it| it.thread.sleeps).sum(),
            is_real_time: real_time.map(|it| it.ran).sum::<Duration>() > ran / 2,
            allowed,
            cpuset: None,
            process_id: busiest.process_id,
        };
        Some((threads, busiest))
    }

    fn choose(&mut self, members: &[u32], allowance: usize) -> Vec<u32> {
        let (below, above) = members.split_at(members.partition_point(|&id| id < self.cursor));
        let in_turn = below.iter().rev().chain(above.iter().rev()).copied();
        let (mut chosen, others): (Vec<_>, Vec<_>) = in_turn.partition(|id| self.kept.contains(id));
        chosen.truncate(allowance);
        for id in others.into_iter().take(allowance - chosen.len()) {
            chosen.push(id);
            self.cursor = id;
        }
        chosen
    }
}

impl<'a> Growth<'a> {
    /// `None` if a counter fell, which means that a new thread has the id.
    fn between(before: &Thread, thread: &'a Thread) -> Option<Self> {
        let elapsed = thread.read_at - before.read_at;
        let ran = thread.ran.checked_sub(before.ran)?;
        let sleeps = thread.sleeps.checked_sub(before.sleeps)?;
        // The counters lack the wait in progress, which for a starved thread is all of its time.
        let runnable = match before.is_runnable && sleeps == 0 {
            true => elapsed,
            false => elapsed.min(ran + thread.waited.checked_sub(before.waited)?),
        };
        Some(Self {
            thread,
            ran,
            runnable,
            elapsed,
            sleeps,
        })
    }

    fn is_saturated(&self) -> bool {
        self.runnable * 10 >= self.elapsed * 9
    }
}
