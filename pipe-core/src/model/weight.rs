//! CPU weights, which are `cpu.shares` on cgroup v1 and `cpu.weight` on v2, and the Kubernetes
//! requests that they stand for.

use super::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    Shares,
    Weight,
}

/// The kubelet's formula for cgroup v2 maps the range of shares onto that of weights.
const WEIGHT_PER_SHARE: f64 = 9999.0 / 262_142.0;

impl Weights {
    pub fn of(node: &Node) -> Self {
        match node.cgroup_version {
            1 => Self::Shares,
            _ => Self::Weight,
        }
    }

    pub fn default(self) -> u32 {
        match self {
            Self::Shares => 1024,
            Self::Weight => 100,
        }
    }

    /// The nearest weight that the kernel takes.
    pub fn nearest(self, weight: f64) -> u32 {
        match self {
            Self::Shares => weight.round().clamp(2.0, 262_144.0) as u32,
            Self::Weight => weight.round().clamp(1.0, 10_000.0) as u32,
        }
    }

    pub fn per_core(self) -> f64 {
        match self {
            Self::Shares => 1024.0,
            Self::Weight => 1024.0 * WEIGHT_PER_SHARE,
        }
    }

    pub fn for_request(self, cores: f64) -> u32 {
        let offset = if self == Self::Weight {
            0.5
        } else {
            -0.5 + 1e-6
        };
        self.nearest(cores * self.per_core() + offset)
    }

    /// To the nearest millicore. Newer runtimes give a container a higher `cpu.weight` for a small
    /// request than the kubelet's formula does, so on cgroup v2 this may be too high.
    pub fn request_behind(self, weight: u32) -> f64 {
        (f64::from(weight) / self.per_core() * 1000.0).round() / 1000.0
    }
}
