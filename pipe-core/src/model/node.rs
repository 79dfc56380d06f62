//! The machine that samples come from.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// `--node-name`, or else the host name.
    pub name: String,
    pub kernel: String,
    pub hooks: HookMode,
    /// 1 or 2: the hierarchy that holds the CPU controller.
    pub cgroup_version: u8,
    /// Online CPUs when the agent started.
    pub cpus: u32,
    pub agent_version: String,
}

/// How throttling is observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookMode {
    Fentry,
    Kprobe,
    Tracepoint,
}

impl HookMode {
    /// Best first.
    pub const ALL: [Self; 3] = [Self::Fentry, Self::Kprobe, Self::Tracepoint];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Kprobe => "kprobe",
            Self::Tracepoint => "tracepoint",
        }
    }
}
