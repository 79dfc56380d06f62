//! Fixtures for black-box tests of the built binaries, on cgroup v1 and v2. They panic with the
//! cause when something fails, and remove what they made when dropped.
//!
//! ```no_run
//! use pipe_tests::{Cgroup, Load, Profile, assert_within};
//!
//! let scratch = Cgroup::scratch();
//! let web = scratch.child("web").with_limit(0.3);
//! let load = Load::spin(1).on_cpus(&[0]).parked_in(&web);
//!
//! let profile = Profile::start(&[]);
//! load.run_for(std::time::Duration::from_secs(2));
//! web.settle();
//! let report = profile.finish();
//!
//! let waited = report.row(&web).number("wait.seconds");
//! assert_within(0.01, "wait", waited, load.schedstat().wait.as_secs_f64());
//! ```

mod action;
mod browser;
mod cgroup;
mod check;
pub mod cluster;
mod cpuset;
mod footprint;
mod kubelet;
mod ledger;
mod load;
mod process;
mod profile;
mod schedstat;
mod scrape;
mod server;
mod stacks;
mod storm;
mod stub;
mod terminal;

pub use action::{Action, Cost, Write};
pub use browser::Browser;
pub use cgroup::{Cgroup, CpuStat, Hierarchy};
pub use check::{assert_within, wait_for, wait_until};
pub use cpuset::Cpuset;
pub use footprint::{Footprint, descriptors};
pub use kubelet::{Container, Kubelet, Pod};
pub use ledger::Ledger;
pub use load::service::Delays;
pub use load::{Load, Plan, Thread, pin};
pub use process::{Background, Finished, agent, agent_seeing_cpus, binary, hook_mode};
pub use profile::{Profile, Report, Row};
pub use rustix::process::Signal;
pub use schedstat::{Schedstat, steal_time};
pub use scrape::{Scrape, Series};
pub use server::{Server, free_port, http_get};
pub use stacks::{FoldedLine, StackProfile, Stacks, program, started_in};
pub use storm::{churn_cgroups, fork_storm, job_stream};
pub use stub::{Stub, StubRequest};
pub use terminal::Terminal;
