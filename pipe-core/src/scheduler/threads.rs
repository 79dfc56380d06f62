//! What a play needs to know of its threads, however they share the CPUs.

use super::scene::LoadIndex;
use crate::model::stall::Delays;

pub trait Threads {
    /// Ends the jobs that are done, starts those that are due, and decides who runs. `stopped`
    /// says which loads a quota has stopped.
    fn schedule(&mut self, now: f64, stopped: &[bool]);

    /// How many of a load's threads have work, whether or not they may run.
    fn runnable(&self, load: LoadIndex) -> f64;

    fn cores(&self, load: LoadIndex) -> f64;

    /// How long the last schedule holds.
    fn until_next_event(&self, now: f64) -> f64;

    fn pass(&mut self, step: f64);

    /// Each thread's waits for a turn, if turns are played.
    fn take_turn_waits(&mut self, load: LoadIndex) -> Option<Delays>;
}
