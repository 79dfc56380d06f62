//! Finds out what this machine grants by trying it.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;

use pipe_common::config::MISSING;
use pipe_core::model::node::HookMode;

use super::checkup::{Check, Checkup, Status};
use crate::node::cgroup::Hierarchy;
use crate::node::kernel::{self, FunctionHooks, Programs, Types};
use crate::node::live::Settings;

/// The kernel gives its first PID namespace this inode.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub async fn examine(settings: &Settings) -> Checkup {
    let mut checkup = Checkup::default();
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    checkup.add("kernel", Status::Ok, release, None);

    let privileged = checkup.require("capabilities", kernel::check_capabilities(), |()| {
        "CAP_BPF and CAP_PERFMON".into()
    });
    let unlocked = checkup.require("lockdown", kernel::check_lockdown(), |()| {
        "kernel memory may be read".into()
    });
    let types = checkup.require("btf", Types::read(&settings.btf), |_| {
        "has every field that Pipe reads".into()
    });
    let hierarchy = Hierarchy::find(&settings.cgroup_root);
    checkup.require("cgroups", hierarchy, |it| {
        format!("v{} at {}", it.version as u8, it.mount.display())
    });

    if let Some(types) = &types {
        checkup.prefer(
            "quotas",
            types.layout.cfs_rq_throttled_time != MISSING,
            [
                "the kernel can enforce CPU limits",
                "the kernel cannot throttle",
            ],
            "use a kernel built with CONFIG_CFS_BANDWIDTH=y",
        );
    }
    let types = types.filter(|types| {
        let detail = |(): &()| "PREEMPT_RT, with a ring buffer that never sleeps".into();
        !types.is_real_time
            || (checkup.require("real time", kernel::check_preemption(types), detail)).is_some()
    });
    if let (Some(()), Some(()), Some(types)) = (privileged, unlocked, &types) {
        checkup.try_hooks(settings, types).await;
    }

    let namespace = fs::metadata("/proc/self/ns/pid").map(|link| link.ino());
    checkup.prefer(
        "threads",
        namespace.is_ok_and(|inode| inode == HOST_PID_NAMESPACE),
        [
            "all of the host's are visible",
            "those outside this container are seen only when they run",
        ],
        "run in the host's PID namespace (hostPID), so that a starving thread is reported",
    );
    checkup.prefer(
        "pod names",
        settings.node_name.is_some() || settings.log_root.join("pods").is_dir(),
        [
            "from the API server or the kubelet's log folders",
            "no source; cgroups are shown by path",
        ],
        "on a Kubernetes node, give --node-name, or --log-root for the host's /var/log",
    );
    checkup
}

impl Checkup {
    async fn try_hooks(&mut self, settings: &Settings, types: &Types) -> Option<()> {
        let attach = || -> Result<_, crate::node::live::Error> {
            let mut programs = Programs::load(types, &settings.sizes()?)?;
            programs.attach_scheduler(types)?;
            Ok(programs)
        };
        let programs = self.require("tracepoint", attach(), |_| {
            "granted: every wait and episode".into()
        })?;

        for (mode, remedy) in [
            (HookMode::Kprobe, "optional; needs CONFIG_KPROBE_EVENTS=y"),
            (
                HookMode::Fentry,
                "optional; needs CONFIG_FUNCTION_TRACER=y, and Linux 6.4 on arm64",
            ),
        ] {
            let is_granted = async {
                let mut hooks = FunctionHooks::prepare(&programs, types, Some(mode))?;
                hooks.attach().await?;
                Ok::<_, kernel::Error>(!hooks.is_pending())
            };
            match is_granted.await {
                Ok(false) => self.add(
                    mode.name(),
                    Status::Limited,
                    "the kernel answers only once every starving thread has run".into(),
                    Some("none is needed: Pipe measures from the tracepoints until then".into()),
                ),
                Ok(true) => {
                    self.hooks = Some(mode);
                    self.add(
                        mode.name(),
                        Status::Ok,
                        "granted: each episode's exact start and end".into(),
                        None,
                    );
                }
                Err(error) => self.add(
                    mode.name(),
                    Status::Limited,
                    split(&error).0,
                    Some(remedy.into()),
                ),
            }
        }
        self.hooks.get_or_insert(HookMode::Tracepoint);

        match kernel::find_caveats(programs) {
            Ok(caveats) => caveats.iter().map(split).for_each(|(detail, remedy)| {
                self.add("scheduler", Status::Limited, detail, remedy);
            }),
            Err(error) => self.add("scheduler", Status::Missing, error.to_string(), None),
        }
        Some(())
    }

    fn require<T>(
        &mut self,
        name: &'static str,
        result: Result<T, impl Display>,
        detail: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &result {
            Ok(found) => self.add(name, Status::Ok, detail(found), None),
            Err(error) => {
                let (detail, remedy) = split(error);
                self.add(name, Status::Missing, detail, remedy);
            }
        }
        result.ok()
    }

    fn prefer(
        &mut self,
        name: &'static str,
        holds: bool,
        [with, without]: [&str; 2],
        remedy: &str,
    ) {
        if holds {
            self.add(name, Status::Ok, with.into(), None);
        } else {
            self.add(name, Status::Limited, without.into(), Some(remedy.into()));
        }
    }

    fn add(&mut self, name: &'static str, status: Status, detail: String, remedy: Option<String>) {
        self.checks.push(Check {
            name,
            status,
            detail,
            remedy,
        });
    }
}

/// Pipe's errors end in their remedy, after a semicolon.
fn split(error: &impl Display) -> (String, Option<String>) {
    let message = error.to_string();
    match message.rsplit_once("; ") {
        Some((cause, remedy)) => (cause.to_owned(), Some(remedy.to_owned())),
        None => (message, None),
    }
}
