//! One row's threads and stacks, over a window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::detail::{Frames, ThreadName, frame};

/// For how much of a window threads and stacks were measured, and what was lost of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub wakeups: Duration,
    pub threads: Duration,
    pub stacks: Duration,
    pub lost_exits: u64,
    pub lost_samples: u64,
}

/// The threads of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedThreads {
    pub name: ThreadName,
    /// How many ran or waited.
    pub count: u64,
    pub cpu: Duration,
    pub waited: Duration,
    /// What they ran in periods whose quota ran out. `None` where that was not sampled.
    pub throttled_period_cpu: Option<Duration>,
    /// Whether there was a second in which all of them went to sleep, though none was new, and
    /// more work came afterwards. Neither a job's end nor a few brief sleeps count.
    pub have_all_slept: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackKey {
    pub is_throttled: bool,
    pub name: ThreadName,
    pub frames: Frames,
}

/// In rising order, each with its samples.
pub type Stacks = Arc<[(StackKey, u64)]>;

/// What makes a process's stacks less than they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    NoFramePointers,
    NoSymbols,
    NoPerfMap,
    Unreadable,
}

/// The flaws that show in at least a fifth of a process's samples, each with that share. A process
/// with only a few samples is not worth a remedy.
pub fn flaws(stacks: &[(StackKey, u64)]) -> Vec<(&str, Flaw, f64)> {
    let (mut all, mut flawed) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for (stack, samples) in stacks {
        *all.entry(&*stack.name.process).or_default() += samples;
        for flaw in flaws_of(&stack.frames) {
            *flawed.entry((&*stack.name.process, flaw)).or_default() += samples;
        }
    }
    let shares = flawed
        .into_iter()
        .filter(|(key, _)| all[key.0] >= 10)
        .map(|(key, samples)| (key.0, key.1, samples as f64 / all[key.0] as f64));
    shares.filter(|it| it.2 >= 0.2).collect()
}

fn flaws_of(frames: &[Arc<str>]) -> impl Iterator<Item = Flaw> {
    let has = |name: &str| frames.iter().any(|it| **it == *name);
    let is_in_kernel =
        |it: &&Arc<str>| it.ends_with(frame::IN_KERNEL) || ***it == *frame::KERNEL_UNNAMED;
    // Some outer frames have no names in any program, such as libc's that calls `main`.
    let innermost = frames.iter().rfind(|it| !is_in_kernel(it));
    let marks = [frame::JIT, frame::UNREADABLE, frame::REST, frame::VDSO];
    let is_unnamed = innermost.is_some_and(|it| frame::is_unnamed(it) && !marks.contains(&&**it));
    let flaws = [
        (Flaw::NoFramePointers, has(frame::MISSING)),
        (Flaw::NoSymbols, is_unnamed),
        (Flaw::NoPerfMap, has(frame::JIT)),
        (Flaw::Unreadable, has(frame::UNREADABLE)),
    ];
    flaws.into_iter().filter(|it| it.1).map(|it| it.0)
}
