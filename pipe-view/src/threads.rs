//! Threads and stacks in words, for every view. It quotes names, so it is not yet safe for a
//! terminal or a page.

use std::time::Duration;

use pipe_core::model::cause::ratio;
use pipe_core::model::detail::ThreadName;
use pipe_core::model::snapshot::{Row, Snapshot};
use pipe_core::model::threads::{Flaw, NamedThreads, flaws};

use crate::text::{duration, percent};

/// `gzip`, or `java/GC Thread#` where the threads have a name of their own.
pub fn name(name: &ThreadName) -> String {
    let stem = name
        .process
        .trim_end_matches(|it: char| it.is_ascii_digit());
    match *name.thread == *stem || name.thread == name.process {
        true => name.process.to_string(),
        false => format!("{}/{}", name.process, name.thread),
    }
}

/// Of what the row ran in periods whose quota ran out. `None` if none did, or that is not known.
pub fn share_of_quota(threads: &NamedThreads, row: &Row) -> Option<f64> {
    let all: Option<Duration> = row.threads.iter().map(|it| it.throttled_period_cpu).sum();
    Some(ratio(
        threads.throttled_period_cpu?,
        all.filter(|it| !it.is_zero())?,
    ))
}

/// Its name, and then `×8`, `ran 1.9s`, `waited 6.1s` and `80% of the quota`, each where it applies.
pub fn cells(threads: &NamedThreads, row: &Row) -> Vec<String> {
    let count = (threads.count > 1).then(|| format!(" ×{}", threads.count));
    let share = share_of_quota(threads, row).filter(|_| row.threads.len() > 1);
    vec![
        name(&threads.name) + &count.unwrap_or_default(),
        format!("ran {}", duration(threads.cpu)),
        format!("waited {}", duration(threads.waited)),
        share.map_or(String::new(), |it| format!("{} of the quota", percent(it))),
    ]
}

/// What is wrong with a row's stacks, each with its remedy.
pub fn about_flaws(row: &Row) -> Vec<String> {
    let sentence = |(process, flaw, share)| {
        let share = percent(share);
        match flaw {
            Flaw::NoFramePointers => format!(
                "{share} of the stacks of {process} pass through code without frame pointers, and \
                 lack the callers at [missing frames]. Build it and its libraries with \
                 -fno-omit-frame-pointer, or for Rust -C force-frame-pointers=yes. Run a JVM with \
                 -XX:+PreserveFramePointer."
            ),
            Flaw::NoSymbols => format!(
                "{share} of the samples of {process} are in code without symbols, and have only its \
                 file's name. Use a build that is not stripped; for Go, leave out -ldflags=-s."
            ),
            Flaw::NoPerfMap => format!(
                "{share} of the stacks of {process} have generated code that no perf map names. Run \
                 Node with --perf-basic-prof, or .NET with DOTNET_PerfMapEnabled=1. For a JVM, run \
                 `jcmd PID Compiler.perfmap` before you profile."
            ),
            Flaw::Unreadable => format!(
                "{share} of the samples of {process} have no names. It ended within a moment, its \
                 files were damaged or too large, or the agent may not read other processes; that \
                 takes the host's PID namespace, CAP_SYS_PTRACE and CAP_SYS_ADMIN."
            ),
        }
    };
    flaws(&row.stacks).into_iter().map(sentence).collect()
}

/// What a node's threads and stacks leave out, where it has any.
pub fn about_coverage(node: &Snapshot) -> Vec<String> {
    let (coverage, name) = (node.coverage, &node.node.name);
    let in_part = |what: &str, covered: Duration| {
        let is_partial = !covered.is_zero() && covered + Duration::from_millis(500) < node.duration;
        let (covered, all) = (duration(covered), duration(node.duration));
        is_partial.then(|| format!("on {name}, {what} cover only {covered} of the {all}"))
    };
    let lost = |count: u64, what: &str| (count > 0).then(|| format!("on {name}, {count} {what}"));
    let warnings = [
        in_part("threads", coverage.threads),
        in_part("stacks", coverage.stacks),
        lost(
            coverage.lost_exits,
            "threads ended too fast to be listed, so the threads add up to less than their rows",
        ),
        lost(coverage.lost_samples, "samples of what ran were lost"),
    ];
    warnings.into_iter().flatten().collect()
}

pub const WITHOUT_THREADS: &str = "\
These samples name no threads and have no wake-up delays: the file or the agent predates them, or
this is a look-back. Profile live to get them.";

pub const WITHOUT_STACKS: &str = "\
these samples have no stacks: they were taken without --stacks or by an agent that predates it, they \
are a look-back, or the run ended while the agent was still reading symbols";
