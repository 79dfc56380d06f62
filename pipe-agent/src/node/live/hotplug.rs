//! Making room for CPUs that come online while the agent runs.
//!
//! A map cannot grow, and the maps have room for only a few more CPUs than were online. When a CPU
//! beyond those appears, the programs are loaded again with larger maps. The old ones count until
//! the end of the next sample, and the new ones from then on.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pipe_core::model::node::HookMode;

use crate::node::kernel::{Error, Probe, Registry, Sizes, Types};

/// Loading takes far more than a sample does, so a failure is not tried again at once.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Hotplug {
    btf: PathBuf,
    hooks: Option<HookMode>,
    sizes: Sizes,
    successor: Option<Probe>,
    failed_at: Option<Instant>,
}

impl Hotplug {
    /// Takes what the first probe was attached with.
    pub fn new(btf: PathBuf, hooks: Option<HookMode>, sizes: Sizes) -> Self {
        Self {
            btf,
            hooks,
            sizes,
            successor: None,
            failed_at: None,
        }
    }

    /// Whether the next reading is the present probe's last.
    pub fn has_successor(&self) -> bool {
        self.successor.is_some()
    }

    /// Call it after each reading. `unmeasured` is the highest online CPU, if `probe` leaves it out.
    pub fn follow(
        &mut self,
        unmeasured: Option<u16>,
        probe: &mut Probe,
        registry: &mut impl Registry,
    ) {
        let may_try = (self.failed_at).is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        let outcome = match (self.successor.take(), unmeasured) {
            (Some(successor), _) => hand_over(probe, successor, registry),
            (None, Some(cpu)) if may_try => self.load(cpu),
            (None, _) => Ok(()),
        };
        if let Err(error) = outcome {
            self.failed_at = Some(Instant::now());
            tracing::warn!("the CPUs that came online are not measured yet: {error}");
        }
    }

    fn load(&mut self, highest_cpu: u16) -> Result<(), Error> {
        self.sizes.cpus = Sizes::room_for(&[highest_cpu.into()], u32::MAX);
        let types = Types::read(&self.btf)?;
        let successor = Probe::attach(&types, &self.sizes, self.hooks)?;
        self.successor.insert(successor).hooks.begin();
        Ok(())
    }
}

fn hand_over(
    probe: &mut Probe,
    mut successor: Probe,
    registry: &mut impl Registry,
) -> Result<(), Error> {
    successor.start(registry)?;
    *probe = successor;
    tracing::info!("more CPUs came online; they are measured from now on");
    Ok(())
}
