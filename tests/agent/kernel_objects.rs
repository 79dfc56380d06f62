//! However `serve` ends, nothing of it stays in the kernel.

use std::collections::BTreeSet;
use std::fs;

use pipe_tests::{Server, Signal, wait_until};

/// The ids of one kind of eBPF object that a process has open.
pub fn held_by(pid: u32, kind: &str) -> BTreeSet<u32> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let id = |info: String| {
        let mut lines = info.lines();
        lines.find_map(|line| line.strip_prefix(kind)?[1..].trim().parse().ok())
    };
    descriptors
        .filter_map(|entry| id(fs::read_to_string(entry.ok()?.path()).ok()?))
        .collect()
}

fn still_loaded(programs: &BTreeSet<u32>, maps: &BTreeSet<u32>) -> usize {
    let all_programs = aya::programs::loaded_programs().flatten();
    let all_maps = aya::maps::loaded_maps().flatten();
    all_programs
        .filter(|it| programs.contains(&it.id()))
        .count()
        + all_maps.filter(|it| maps.contains(&it.id())).count()
}

#[test]
fn sigterm_exits_cleanly_and_neither_it_nor_sigkill_leaves_anything() {
    for (signal, status) in [(Signal::TERM, Some(0)), (Signal::KILL, None)] {
        let server = Server::start(&[]);
        let [programs, maps] = ["prog_id", "map_id"].map(|it| held_by(server.process.pid(), it));
        assert!(!programs.is_empty() && !maps.is_empty());
        wait_until("the kernel to list them", || {
            still_loaded(&programs, &maps) == programs.len() + maps.len()
        });

        assert_eq!(server.stop(signal).status.code(), status);
        wait_until("the kernel to free them", || {
            still_loaded(&programs, &maps) == 0
        });
    }
}
