//! The fentry or kprobe hooks on the kernel's throttle functions, which give each episode its own
//! start and end.
//!
//! To attach or detach such a hook, the kernel patches its own code, and then waits until every
//! thread that was preempted has run again. Where threads starve that takes minutes, no signal
//! cuts it short, and a process cannot end while one of its threads waits so. Another program's
//! change to these functions can hold up even the loading.
//!
//! So a child process, the [`holder`], loads the hooks and holds them, and the agent measures from
//! the tracepoints meanwhile. Nothing counts twice when the hooks come: both they and `sched_switch`
//! count only what the queue's throttled time has grown by since either of them last looked.

mod answer;
#[allow(unsafe_code)]
pub mod holder;
mod process;

use std::time::{Duration, Instant};

use pipe_core::model::node::HookMode;

use self::answer::Answer;
use self::process::HolderProcess;
use super::btf::Types;
use super::error::Error;
use super::programs::Programs;

/// How long the agent waits for the hooks before it starts without them. They usually take a
/// fraction of this, and then the whole run is measured in one mode.
const PATIENCE: Duration = Duration::from_secs(2);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct FunctionHooks {
    asked: Option<HookMode>,
    mode: HookMode,
    /// Until it ends, which it does at once if the kernel refuses every mode.
    holder: Option<HolderProcess>,
}

impl FunctionHooks {
    /// For the mode asked for, or else the best that the kernel grants. `programs` must still have
    /// all its maps. Nothing is attached before [`Self::attach`].
    pub fn prepare(
        programs: &Programs,
        types: &Types,
        asked: Option<HookMode>,
    ) -> Result<Self, Error> {
        let mut modes = HookMode::ALL.to_vec();
        modes.retain(|&mode| mode != HookMode::Tracepoint && asked.is_none_or(|it| it == mode));
        let mut hooks = Self {
            asked,
            mode: HookMode::Tracepoint,
            holder: None,
        };
        if !modes.is_empty() {
            match HolderProcess::spawn(programs, types, &modes) {
                Ok(holder) => hooks.holder = Some(holder),
                Err(error) => match Error::lack_of_files(&error) {
                    Some(error) => return Err(error),
                    None => hooks.lose(&format!("cannot start their process: {error}"))?,
                },
            }
        }
        Ok(hooks)
    }

    /// Starts attaching, and does not wait. [`Self::refresh`] takes the answer.
    pub fn begin(&mut self) {
        if let Some(holder) = &mut self.holder {
            holder.begin();
        }
    }

    /// Returns when the kernel has answered, or else after [`PATIENCE`].
    pub async fn attach(&mut self) -> Result<(), Error> {
        self.begin();
        let mut deadline = Instant::now() + PATIENCE;
        while self.is_pending() && Instant::now() < deadline {
            // Whoever names a mode waits for it, however slow the machine is.
            if self.asked.is_some() && !self.is_held_up() {
                deadline = Instant::now() + PATIENCE;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            self.refresh()?;
        }
        Ok(())
    }

    /// How throttling is observed now.
    pub fn mode(&self) -> HookMode {
        self.mode
    }

    /// Whether the kernel has neither granted nor refused the hooks yet.
    pub fn is_pending(&self) -> bool {
        self.holder.is_some() && self.mode == HookMode::Tracepoint
    }

    /// Whether they are pending because the kernel keeps the holder asleep, and not only because
    /// the machine is slow.
    pub fn is_held_up(&self) -> bool {
        self.is_pending() && !self.holder.as_ref().is_some_and(HolderProcess::is_runnable)
    }

    /// Takes in what the holder has said. It fails if a mode that was asked for by name is refused.
    pub fn refresh(&mut self) -> Result<(), Error> {
        while let Some(answer) = self.holder.as_mut().and_then(HolderProcess::next_answer) {
            match answer {
                Answer::Granted(mode) => self.mode = mode,
                Answer::Refused(mode, reason) => {
                    let mode = mode.name();
                    let error = Error::HookMode { mode, reason };
                    if self.asked.is_some() {
                        return Err(error);
                    }
                    tracing::debug!("{error}");
                }
                Answer::NoneLeft => self.holder = None,
                Answer::Failed(reason) => self.lose(&reason)?,
            }
        }
        Ok(())
    }

    fn lose(&mut self, reason: &str) -> Result<(), Error> {
        (self.holder, self.mode) = (None, HookMode::Tracepoint);
        if let Some(mode) = self.asked {
            let (mode, reason) = (mode.name(), reason.to_owned());
            return Err(Error::HooksLost { mode, reason });
        }
        tracing::warn!("measuring without function hooks: {reason}");
        Ok(())
    }
}
