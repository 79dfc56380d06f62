//! Which tests run in which guest.

use super::kernel::Kernel;
use super::machine::Machine;
use super::{Arguments, GUEST_ONLY};

pub const CGROUPS: [&str; 2] = ["v2", "v1"];
pub const HOOKS: [&str; 3] = ["fentry", "kprobe", "tracepoint"];

const IN_EVERY_CELL: &str = "matrix::";

/// Their reference is a thread that looks at its own counters after every wait. Emulated, it is
/// too slow to tell its waits apart.
const HOST_ONLY: &str = "quantiles::";

const NOT_IN_SLICE: &str = "guest::slow::";

/// Every hook mode, and both sides of 6.18, where throttling became per task. The first cell also
/// runs the tests that need a guest.
const SLICE: [(Kernel, &str); 4] = [
    (Kernel::V6_12, "fentry"),
    (Kernel::V5_10, "tracepoint"),
    (Kernel::V6_18, "kprobe"),
    (Kernel::Newest, "fentry"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell<'a> {
    pub kernel: Kernel,
    pub cgroup: &'a str,
    pub hooks: &'a str,
}

pub struct Boot<'a> {
    /// Unique, and fit for a file name.
    pub name: String,
    pub cell: Cell<'a>,
    pub machine: Machine,
    pub tests: Vec<&'a str>,
}

pub fn boots<'a>(arguments: &'a Arguments, tests: &[&'a str]) -> Vec<Boot<'a>> {
    let filter = arguments.filter.as_deref().unwrap_or_default();
    let chosen = tests
        .iter()
        .copied()
        .filter(|test| test.contains(filter) && !test.starts_with(HOST_ONLY))
        .filter(|test| !(arguments.slice && test.starts_with(NOT_IN_SLICE)));
    let (matrix, rest): (Vec<_>, Vec<_>) = chosen.partition(|t| t.starts_with(IN_EVERY_CELL));
    let (guest_only, rest): (Vec<_>, Vec<_>) = rest.iter().partition(|t| t.starts_with(GUEST_ONLY));

    let mut cells = cells(arguments);
    cells.retain(|cell| arguments.arch.grants(cell.kernel, cell.hooks));
    let mut boots = Vec::new();
    for (index, &cell) in cells.iter().enumerate() {
        let mut boot = |suffix: &str, tests: &[&'a str]| {
            let Cell {
                kernel,
                cgroup,
                hooks,
            } = cell;
            boots.push(Boot {
                name: format!("{kernel}-{}-{cgroup}-{hooks}{suffix}", arguments.arch)
                    .replace("::", "-"),
                cell,
                machine: tests
                    .first()
                    .map_or(Machine::USUAL, |test| Machine::for_test(test)),
                tests: tests.to_vec(),
            });
        };
        boot("", &matrix);
        let first_of_kernel = cells[..index].iter().all(|c| c.kernel != cell.kernel);
        let whole = first_of_kernel && (arguments.whole_suite || arguments.filter.is_some());
        if whole {
            boot("-rest", &rest);
        }
        if whole || (arguments.slice && index == 0) {
            // Each has a guest to itself, as some cannot undo what they do to it.
            for &test in &guest_only {
                boot(&format!("-{test}"), &[test]);
            }
        }
    }
    boots.retain(|boot| !boot.tests.is_empty());
    boots
}

fn cells(arguments: &Arguments) -> Vec<Cell<'_>> {
    if arguments.slice {
        let cell = |(kernel, hooks)| Cell {
            kernel,
            cgroup: "v2",
            hooks,
        };
        return SLICE.map(cell).into();
    }
    let mut cells = Vec::new();
    for &kernel in &arguments.kernels {
        for cgroup in &arguments.cgroup {
            for hooks in &arguments.hooks {
                let cell = Cell {
                    kernel,
                    cgroup,
                    hooks,
                };
                if !cells.contains(&cell) {
                    cells.push(cell);
                }
            }
        }
    }
    cells
}
