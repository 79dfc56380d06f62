//! What a play needs to know of its threads, however they share the CPUs.

use super::scene::LoadIndex;
use super::simulate::Outcome;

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

    /// Completes a load's outcome, if turns are played.
    fn add_turns(&mut self, _: LoadIndex, _: &mut Outcome) {}
}
