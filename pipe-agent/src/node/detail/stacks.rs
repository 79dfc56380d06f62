//! From a sample's addresses to named frames that can be trusted.
//!
//! The kernel walks a stack by its frame pointers. Where a function keeps none, the walk skips that
//! function's caller, or wanders off into data. Each such place is marked, never passed over.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pipe_common::detail::{CpuSample, KERNEL_FRAMES, USER_FRAMES};
use pipe_core::model::detail::{Frames, frame};
use rustc_hash::FxHashMap;

use super::symbols::{Process, Symbol, Symbolizer};
use super::threads::until_zero;

/// A JIT uses addresses again, and what is remembered must stay bounded.
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MOST_ADDRESSES: usize = 100_000;

/// A process with its address space. `None` is the kernel.
type Space = Option<(u32, u64)>;

pub struct Stacks {
    symbolizer: Symbolizer,
    /// `None` where the process could not be read.
    known: FxHashMap<(Space, u64), Option<Symbol>>,
    since: Instant,
}

impl Stacks {
    pub fn new(deadline: Arc<OnceLock<Instant>>) -> Self {
        Self {
            symbolizer: Symbolizer::new(deadline),
            known: FxHashMap::default(),
            since: Instant::now(),
        }
    }

    /// The frames of each sample.
    pub fn name(&mut self, samples: &[(CpuSample, Vec<u64>)]) -> Vec<Frames> {
        if self.since.elapsed() > FORGET_AFTER || self.known.len() > MOST_ADDRESSES {
            (self.known, self.since) = (FxHashMap::default(), Instant::now());
            self.symbolizer.forget();
        }
        let walks = Vec::from_iter(samples.iter().map(|it| Walk::of(&it.0, &it.1)));
        self.look_up(&walks);
        let frames = |walk: &Walk| {
            let find = |space, address| self.known.get(&(space, address))?.as_ref();
            walk.frames(|it| find(None, it), |it| find(walk.space(), it))
        };
        walks.iter().map(frames).collect()
    }

    fn look_up(&mut self, walks: &[Walk]) {
        let mut wanted = FxHashMap::<Space, (Option<Process>, Vec<u64>)>::default();
        for walk in walks {
            let of_kernel = walk.kernel.iter().map(|&it| (None, it));
            let of_program = walk.user.iter().chain(&walk.top_of_stack);
            for (space, address) in of_kernel.chain(of_program.map(|&it| (walk.space(), it))) {
                self.known.entry((space, address)).or_insert_with(|| {
                    let process = || (space.map(|_| walk.process()), Vec::new());
                    wanted.entry(space).or_insert_with(process).1.push(address);
                    None
                });
            }
        }
        // The kernel last: it is slow the first time, and does not go away.
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_unstable_by_key(|&(space, _)| std::cmp::Reverse(space));
        for (space, (process, addresses)) in wanted {
            let symbols = self.symbolizer.look_up(process, &addresses);
            for (address, symbol) in addresses.into_iter().zip(symbols.unwrap_or_default()) {
                self.known.insert((space, address), Some(symbol));
            }
        }
    }
}

/// One sample's addresses, innermost first.
struct Walk<'a> {
    sample: &'a CpuSample,
    kernel: Vec<u64>,
    user: Vec<u64>,
    top_of_stack: Option<u64>,
}

impl<'a> Walk<'a> {
    fn of(sample: &'a CpuSample, addresses: &[u64]) -> Self {
        let (kernel, user) = addresses.split_at(addresses.len().min(sample.kernel_frames as usize));
        // A return address may already be in the next function, so look one byte before it.
        let in_calls = |addresses: &[u64]| {
            let addresses = addresses.iter().enumerate();
            Vec::from_iter(addresses.map(|(at, it)| it.saturating_sub((at > 0).into())))
        };
        let is_in_program = kernel.is_empty() && !user.is_empty();
        Self {
            sample,
            kernel: in_calls(kernel),
            user: in_calls(if sample.address_space == 0 { &[] } else { user }),
            top_of_stack: sample.top_of_stack.checked_sub(1).filter(|_| is_in_program),
        }
    }

    fn space(&self) -> Space {
        Some((self.sample.process_id, self.sample.address_space))
    }

    fn process(&self) -> Process {
        Process {
            id: self.sample.process_id,
            name: until_zero(&self.sample.names.process).to_vec(),
        }
    }

    /// Outermost first.
    fn frames<'s>(
        &self,
        of_kernel: impl Fn(u64) -> Option<&'s Symbol>,
        of_program: impl Fn(u64) -> Option<&'s Symbol>,
    ) -> Frames {
        let in_kernel =
            |&it| of_kernel(it).map_or(frame::KERNEL_UNNAMED.into(), |it| it.name.clone());
        let mut frames: Vec<Arc<str>> = self.kernel.iter().map(in_kernel).collect();
        if self.kernel.len() >= KERNEL_FRAMES {
            frames.push(frame::TOO_DEEP.into());
        }
        match self.user.first().map(|&it| of_program(it)) {
            None => {}
            Some(None) => frames.push(frame::UNREADABLE.into()),
            Some(Some(_)) => self.add_program_frames(of_program, &mut frames),
        }
        frames.dedup_by(|a, b| a == b && frame::is_unnamed(a));
        frames.reverse();
        frames.into()
    }

    fn add_program_frames<'s>(
        &self,
        find: impl Fn(u64) -> Option<&'s Symbol>,
        frames: &mut Vec<Arc<str>>,
    ) {
        let code = |&address: &u64| find(address).filter(|it| it.is_code);
        let mut chain: Vec<_> = self.user.iter().map_while(code).collect();
        // A function that has not set up its frame has its return address on top of the stack.
        let caller = (self.top_of_stack.iter().filter_map(code)).find(|it| {
            let calls_it = it.calls.is_some() && it.calls == chain.first().and_then(|it| it.start);
            calls_it && self.user.get(1) != self.top_of_stack.as_ref()
        });
        if let Some(caller) = caller {
            frames.push(std::mem::replace(&mut chain[0], caller).name.clone());
        }
        let is_returning = caller.is_none() && chain.first().is_some_and(|it| it.is_return);
        for (at, symbol) in chain.iter().enumerate() {
            frames.push(symbol.name.clone());
            let skips_its_caller = chain
                .get(at + 1)
                .is_some_and(|next| match symbol.has_frame {
                    Some(has_frame) => !has_frame || at == 0 && is_returning,
                    None => next.name != symbol.name && next.has_frame.is_some(),
                });
            if skips_its_caller {
                frames.push(frame::MISSING.into());
            }
        }
        // A thread's first function has no frame either, but some function below it has.
        let has = |frame| chain.iter().any(|it| it.has_frame == Some(frame));
        let is_cut = chain.last().is_some_and(|it| !may_begin_a_thread(it));
        if chain.len() >= USER_FRAMES {
            frames.push(frame::TOO_DEEP.into());
        } else if is_cut || !has(true) && (has(false) || chain.len() <= 1) {
            frames.push(frame::MISSING.into());
        }
    }
}

/// A walk that ends in any other function has lost its way there.
fn may_begin_a_thread(outermost: &Symbol) -> bool {
    let name = &*outermost.name;
    match outermost.has_frame {
        // Nothing is known of a function without a symbol, such as libc's that calls `main`.
        None => true,
        // A perf map named it, and generated code is always called from somewhere.
        Some(_) if outermost.start.is_none() => false,
        Some(_) => {
            name == "main"
                || ["start", "clone", "runtime."]
                    .iter()
                    .any(|it| name.contains(it))
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// Functions begin at multiples of 100. Those from 500 on keep no frame, the one at 800 has no
    /// symbol, and from 900 on is data. The call that ends at 250 leads to 500.
    fn folded(addresses: &[u64], top_of_stack: u64) -> String {
        let names = [
            "main", "serve", "parse", "hash", "", "leaf", "bare", "start", "[lib.so]", "",
        ];
        let symbols = Vec::from_iter((0..1000_u64).map(|address| Symbol {
            name: names[address as usize / 100].into(),
            is_code: address < 900,
            start: Some(address / 100 * 100).filter(|_| address < 800),
            has_frame: (address < 800).then_some(address < 500),
            is_return: address == 399,
            calls: (address == 249).then_some(500),
        }));
        let sample = CpuSample {
            address_space: 1,
            top_of_stack,
            ..CpuSample::zeroed()
        };
        let walk = Walk::of(&sample, addresses);
        walk.frames(|_| None, |it| symbols.get(it as usize))
            .join(";")
    }

    #[test]
    fn a_whole_stack_has_no_mark_and_ends_where_its_code_does() {
        assert_eq!(
            folded(&[310, 200, 50, 750, 950, 150], 0),
            "start;main;serve;hash"
        );
        assert_eq!(folded(&[10, 850, 860], 0), "[lib.so];main");
    }

    #[test]
    fn a_caller_that_the_walk_skipped_is_found_or_marked_as_missing() {
        assert_eq!(folded(&[510, 150, 50], 250), "main;serve;parse;leaf");
        // What is on top of the stack is left over from a call to another function.
        assert_eq!(
            folded(&[610, 150, 50], 250),
            "main;serve;[missing frames];bare"
        );
        assert_eq!(
            folded(&[810, 150, 50], 0),
            "main;serve;[missing frames];[lib.so]"
        );
        assert_eq!(
            folded(&[399, 150, 50], 0),
            "main;serve;[missing frames];hash"
        );
        assert_eq!(folded(&[210, 400, 50], 0), "main;hash;parse");
        assert_eq!(folded(&[610, 950], 0), "[missing frames];bare");
        // Assembly may set up a frame, and then use the register for something else.
        assert_eq!(folded(&[310, 950], 0), "[missing frames];hash");
        assert_eq!(folded(&[310, 650, 950], 0), "[missing frames];bare;hash");
        assert_eq!(
            folded(&[610, 650], 0),
            "[missing frames];bare;[missing frames];bare"
        );
    }

    #[test]
    fn a_process_that_could_not_be_read_has_no_names() {
        assert_eq!(folded(&[5000, 150], 0), frame::UNREADABLE);
    }
}
