//! What the holder tells the agent, one line at a time.

use std::fmt;

use pipe_core::model::node::HookMode;

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Granted(HookMode),
    /// With the kernel's reason. The holder tries the next mode.
    Refused(HookMode, String),
    /// Every mode was refused, and the holder ends.
    NoneLeft,
    /// The holder cannot go on, for this reason.
    Failed(String),
}

impl Answer {
    /// `None` for any other line, such as one of the holder's log.
    pub fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(": ")?;
        match word {
            "granted" => Some(Self::Granted(mode_named(rest)?)),
            "refused" => {
                let (mode, reason) = rest.split_once(": ")?;
                Some(Self::Refused(mode_named(mode)?, reason.to_owned()))
            }
            "done" => Some(Self::NoneLeft),
            // This is also how every command of Pipe reports its failure.
            "error" => Some(Self::Failed(rest.to_owned())),
            _ => None,
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Granted(mode) => write!(out, "granted: {}", mode.name()),
            Self::Refused(mode, reason) => write!(out, "refused: {}: {reason}", mode.name()),
            Self::NoneLeft => write!(out, "done: no mode is left"),
            Self::Failed(reason) => write!(out, "error: {reason}"),
        }
    }
}

pub fn mode_named(name: &str) -> Option<HookMode> {
    HookMode::ALL.into_iter().find(|mode| mode.name() == name)
}
