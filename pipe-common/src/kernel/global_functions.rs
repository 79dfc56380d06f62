//! The functions that are not inlined.
//!
//! The verifier checks a global function once, by itself, instead of once on every path that calls
//! it. That is what lets the programs have loops on Linux 5.10. In return, a global function takes
//! at most five integers and returns one, so it must look up again whatever it works on.
//!
//! To add one, list it here and in `GLOBAL_FUNCTIONS` of `pipe-build`, and call it through the
//! maps, as in `maps.pipe_count(...)`.

/// Passes the list of global functions, each with the code behind it, to the macro `$define`.
#[macro_export]
macro_rules! with_global_functions {
    ($define:ident) => {
        $define! {
            without_result {
                pipe_split(scratch: u32, from: u64, to: u64, episode: u32, exactly: u32) = blame::split;
                pipe_extrapolate(scratch: u32, from: u64, known_from: u64) = blame::extrapolate;
                pipe_blame(scratch: u32, from: u64, to: u64, exactly: u32) = blame::blame_holders;
                pipe_share(scratch: u32, holder: u32, time: u64) = blame::add_share;
                pipe_count_shares(cpu: u32) = blame::count_shares;
                pipe_count(cpu: u32, key: u32, amount: u64) = counters::count;
                pipe_count_aside(cpu: u32, entry: u64) = counters::count_aside;
                pipe_count_shared(cpu: u32, key: u32, amount: u64) = counters::count_shared;
                pipe_cross_slices(cpu: u32, now: u64, used: u64) = cpu_time::cross_slices;
                pipe_fill_history(cpu: u32, change: u64) = history::fill;
                pipe_place_thread(id: u32, now: u64) = threads::place;
            }
            with_result {
                pipe_blame_exactly(scratch: u32, cpu: u32, from: u64, to: u64) = blame::blame_exactly;
                pipe_holder_at(cpu: u32, time: u64) = history::holder_at;
                pipe_log_episode(cpu: u32, index: u32, start: u64, end: u64, previous: u32) = episodes::count_and_log;
                pipe_cgroup_index(css_id: u32, serial: u32, cgroup_id: u64, parent: u64) = queue_state::cgroup_index;
            }
        }
    };
}

macro_rules! declare {
    (
        without_result { $($procedure:ident $parameters:tt = $_code:path;)+ }
        with_result { $($function:ident $its_parameters:tt = $_its_code:path;)+ }
    ) => {
        pub trait GlobalFunctions {
            $(declare!($procedure $parameters ());)+
            $(declare!($function $its_parameters u32);)+
        }
    };
    ($name:ident ($($parameter:ident: $type:ty),+) $result:ty) => {
        fn $name(&self, $($parameter: $type),+) -> $result;
    };
}

with_global_functions!(declare);
