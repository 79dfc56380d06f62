//! Requests and limits, and how Kubernetes adds them up.

use std::collections::BTreeMap;

/// Amounts by resource name, in thousandths of each resource's unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub BTreeMap<String, i64>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    pub fn cores(&self) -> f64 {
        self.get("cpu").unwrap_or(0) as f64 / 1000.0
    }

    pub fn covers(&self, wanted: &Self) -> bool {
        let enough = |(name, &amount): (&String, _)| amount <= self.get(name).unwrap_or(0).max(0);
        wanted.0.iter().all(enough)
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, i64::saturating_sub);
    }

    fn merge(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        for (name, &amount) in &other.0 {
            match self.0.get_mut(name) {
                Some(own) => *own = combine(*own, amount),
                None => drop(self.0.insert(name.clone(), combine(0, amount))),
            }
        }
    }
}

/// The two resources that decide a pod's QoS class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const BOTH: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

/// A request and a limit, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub request: Option<i64>,
    pub limit: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Main,
    /// An init container that keeps running.
    Sidecar,
    Init,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub cpu: Allowance,
    pub memory: Allowance,
}

impl Container {
    pub fn allowance(&self, resource: Resource) -> Allowance {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }

    pub fn allowance_mut(&mut self, resource: Resource) -> &mut Allowance {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

/// The most that a pod's containers hold at once, given each one's amount in the order in which
/// they start. `None` if none has an amount.
pub fn most_at_once(amounts: impl Iterator<Item = (Role, Option<i64>)>) -> Option<i64> {
    let (mut running, mut most) = (0_i64, None);
    for (role, amount) in amounts {
        let Some(amount) = amount else { continue };
        most = most.max(Some(running.saturating_add(amount)));
        if role != Role::Init {
            running = running.saturating_add(amount);
        }
    }
    most
}
