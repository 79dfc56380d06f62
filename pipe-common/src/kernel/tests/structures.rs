//! The simulated scheduler's structures, as the hooks see them at one instant.

use crate::kernel::scheduler::{Group, Queue, RunQueue, Task};

/// Cgroups are numbered from 0, which is the root.
pub type Cgroup = usize;

pub fn cgroup_with_id(cgroup_id: u64) -> Cgroup {
    cgroup_id as usize - 1
}

#[derive(Clone, Copy, Default)]
pub struct SimulatedQueue {
    pub cgroup: Cgroup,
    pub cpu: u32,
    pub now: u64,
    pub has_episode_clock: bool,
    pub has_children: bool,
    pub threads: u32,
    pub throttled_at: Option<u64>,
    pub last_throttled_at: u64,
    pub throttled_time: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Asleep,
    Waiting,
    Migrating,
    Running,
    Dead,
}

#[derive(Clone, Copy, Default)]
pub struct SimulatedTask {
    pub id: u32,
    pub state: State,
    pub is_real_time: bool,
    pub sleeps_on_queue: bool,
    pub queued_at: u64,
    pub run_delay: u64,
    pub last_ran_at: u64,
    pub runs: u64,
    pub queue: SimulatedQueue,
}

macro_rules! getters {
    ($this:ident: $($name:ident -> $type:ty = $value:expr;)+) => {
        $(fn $name($this) -> $type { $value })+
    };
}

impl Task for SimulatedTask {
    type Queue = SimulatedQueue;

    getters! { self:
        id -> u32 = self.id;
        name -> [u8; 16] = *b"simulated thread";
        queue -> SimulatedQueue = self.queue;
        queued_at -> u64 = self.queued_at;
        run_delay -> u64 = self.run_delay;
        last_ran_at -> u64 = self.last_ran_at;
        runs -> u64 = self.runs;
        charged_until -> u64 = self.queue.task_clock();
        is_dead -> bool = self.state == State::Dead;
        is_running -> bool = self.state == State::Running;
        is_queued -> bool = !matches!(self.state, State::Asleep | State::Dead);
        is_between_queues -> bool = self.state == State::Migrating;
        sleeps_on_queue -> bool = self.sleeps_on_queue;
        is_real_time -> bool = self.is_real_time;
    }
}

impl Queue for SimulatedQueue {
    type Group = Self;
    type RunQueue = Self;

    getters! { self:
        has_episode_clock -> bool = self.has_episode_clock;
        address -> u64 = (self.cgroup as u64 + 1) << 32 | u64::from(self.cpu);
        run_queue -> Self = self;
        group -> Self = self;
        is_empty -> bool = self.threads == 0;
        throttle_count -> u32 = self.throttled_at.is_some().into();
        throttled_since -> u64 = self.throttled_at.filter(|_| self.has_episode_clock).unwrap_or(0);
        throttled_time -> u64 = self.throttled_time;
        exhausted_at -> u64 = self.last_throttled_at;
    }
}

impl RunQueue for SimulatedQueue {
    getters! { self:
        cpu -> u32 = self.cpu;
        clock -> u64 = self.now;
        task_clock -> u64 = self.now - 12_345;
    }
}

impl Group for SimulatedQueue {
    getters! { self:
        css_id -> u32 = self.cgroup as u32 + 1;
        serial -> u32 = self.cgroup as u32 + 100;
        has_children -> bool = self.has_children;
        cgroup_id -> u64 = self.cgroup as u64 + 1;
        parent_address -> u64 = 0;
    }
}
