//! Turns bytes back into samples, passing on only what is intact and rightly named.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BytesMut};

use super::columns::{Column, Source};
use super::continuity::{FrameCounts, Succession};
use super::frame::{self, FILE_HEADER_BYTES, Frame, Kind, MAGIC, Next, VERSION};
use super::message::{Message, NodeIndex};
use super::{detail, sample, scheduling, wire};
use crate::model::detail::Detail;
use crate::model::identity::{CgroupId, Description};
use crate::model::scheduling::Scheduling;

/// The most that names waiting for their sample may take, over all nodes.
const MAX_PENDING_BYTES: usize = 96 << 20;
const MAX_NOTE_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a Pipe recording; `pipe-agent profile --record FILE` makes one")]
    NotARecording,
    #[error("it is empty, or was cut short within its first {FILE_HEADER_BYTES} bytes")]
    NoHeader,
    #[error(
        "it has format version {0}, newer than version {VERSION}, which this Pipe reads; \
         upgrade Pipe"
    )]
    NewerVersion(u32),
}

/// What could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    pub cut_short: bool,
    pub bytes: u64,
    /// Intact, but dropped because a change of names before them was lost.
    pub nameless_samples: u64,
    /// By the end frame's count.
    pub missing_frames: u64,
    /// Time that no sample covers, where no end frame says whether one is missing.
    pub uncovered: Duration,
    pub doubled_frames: u64,
    /// Bytes that follow the end frame.
    pub trailing_bytes: u64,
}

/// Takes a recording in pieces of any size, from a file or a connection.
#[derive(Default)]
pub struct Decoder {
    input: BytesMut,
    opened: bool,
    ended: bool,
    nodes: HashMap<u16, Names>,
    pending_bytes: usize,
    /// From the latest scheduling frame: its node, the end of its sample, and what it said.
    scheduling: Option<(u16, SystemTime, Scheduling)>,
    /// The same of the latest detail frame.
    detail: Option<(u16, SystemTime, Detail)>,
    /// The intact frames, without those known to be doubled.
    read: FrameCounts,
    /// What the end frame says. Older writers did not count.
    written: Option<FrameCounts>,
    damage: Damage,
}

/// The changes of name that go with a node's next sample, and when its samples ended.
#[derive(Default)]
struct Names {
    generation: u32,
    /// Tells, at a checkpoint that follows damage, which cgroups went meanwhile.
    live: BTreeSet<CgroupId>,
    described: Vec<(CgroupId, Description)>,
    removed: Vec<CgroupId>,
    bytes: usize,
    samples: Succession,
}

enum Skipped {
    Malformed,
    Doubled,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The next message, or `None` if that takes more bytes.
    pub fn next_message(&mut self) -> Result<Option<Message>, Error> {
        if !self.opened && !self.open()? {
            return Ok(None);
        }
        while !self.ended {
            match frame::next(&mut self.input) {
                Next::Incomplete => return Ok(None),
                Next::Damaged(bytes) => self.damage.bytes += bytes as u64,
                Next::Intact(frame) => match self.read(&frame) {
                    Ok(message) => {
                        self.read.add(frame.label.kind);
                        if message.is_some() {
                            return Ok(message);
                        }
                    }
                    Err(Skipped::Malformed) => self.damage.bytes += frame.size() as u64,
                    Err(Skipped::Doubled) => self.damage.doubled_frames += 1,
                },
            }
        }
        self.damage.trailing_bytes += mem::take(&mut self.input).len() as u64;
        Ok(None)
    }

    /// Call it when there are no more bytes, and [`Self::next_message`] has returned `None`.
    pub fn finish(self) -> Result<Damage, Error> {
        if !self.opened {
            return Err(Error::NoHeader);
        }
        let mut damage = self.damage;
        damage.cut_short = !self.ended;
        if let Some(written) = &self.written {
            damage.doubled_frames += self.read.surplus(written);
        }
        // Other damage leaves holes too, and has its own warning.
        if damage.bytes == 0 && damage.nameless_samples == 0 {
            let uncovered = self.nodes.values().map(|node| node.samples.uncovered);
            match &self.written {
                Some(written) => damage.missing_frames = written.beyond(&self.read),
                None => damage.uncovered = uncovered.fold(Duration::ZERO, Duration::saturating_add),
            }
        }
        Ok(damage)
    }

    fn open(&mut self) -> Result<bool, Error> {
        if self.input.iter().zip(MAGIC).any(|(got, want)| got != want) {
            return Err(Error::NotARecording);
        }
        if self.input.len() < FILE_HEADER_BYTES {
            return Ok(false);
        }
        self.input.advance(MAGIC.len());
        match self.input.get_u32_le() {
            0 => return Err(Error::NotARecording),
            VERSION => self.opened = true,
            newer => return Err(Error::NewerVersion(newer)),
        }
        Ok(true)
    }

    fn read(&mut self, frame: &Frame) -> Result<Option<Message>, Skipped> {
        let label = frame.label;
        let known = self.nodes.get(&label.node).map(|names| names.generation);
        let in_step = known == Some(label.generation);
        match label.kind {
            Kind::CHECKPOINT if !in_step => {
                let (node, described) = parse(frame, |input| {
                    let node = wire::take_node(input)?;
                    let mut described = input.list(wire::take_description)?;
                    wire::take_container_names(input, &mut described)?;
                    Some((node, described))
                })?;
                let still_live = described.iter().map(|&(id, _)| id).collect();
                let went = |names: &Names| names.live.difference(&still_live).copied().collect();
                let removed = self.nodes.get(&label.node).map(went).unwrap_or_default();
                self.hold(frame, described, removed)?;
                let message = Message::Node(NodeIndex(label.node), node);
                return Ok(known.is_none().then_some(message));
            }
            Kind::NAMES if known == Some(label.generation.wrapping_sub(1)) => {
                let (described, removed) = parse(frame, |input| {
                    let mut described = input.list(wire::take_description)?;
                    let removed = input.list(|i| i.take(Column::Ids).map(CgroupId))?;
                    wire::take_container_names(input, &mut described)?;
                    Some((described, removed))
                })?;
                self.hold(frame, described, removed)?;
            }
            Kind::NAMES if in_step => return Err(Skipped::Doubled),
            Kind::SAMPLE if in_step => {
                let mut sample = parse(frame, sample::decode)?;
                let names = self.nodes.entry(label.node).or_default();
                if !names.samples.admit(&sample) {
                    return Err(Skipped::Doubled);
                }
                let own = (label.node, sample.ended_at);
                sample.scheduling = take_if_for(own, &mut self.scheduling);
                sample.detail = take_if_for(own, &mut self.detail);
                sample.described = mem::take(&mut names.described);
                sample.removed = mem::take(&mut names.removed);
                self.pending_bytes -= mem::take(&mut names.bytes);
                return Ok(Some(Message::Sample(NodeIndex(label.node), sample)));
            }
            Kind::SAMPLE => self.damage.nameless_samples += 1,
            Kind::SCHEDULING => {
                let (ended_at, scheduling) = parse(frame, scheduling::decode)?;
                self.scheduling = Some((label.node, ended_at, scheduling));
            }
            Kind::DETAIL => {
                let (ended_at, detail) = parse(frame, detail::decode)?;
                self.detail = Some((label.node, ended_at, detail));
            }
            Kind::FOCUS => return Ok(Some(Message::Focus(parse(frame, wire::take_focus)?))),
            Kind::NOTE => {
                let mut note: String = parse(frame, |input| input.take(Column::General))?;
                note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
                note.shrink_to_fit();
                return Ok(Some(Message::Note(note)));
            }
            Kind::END => {
                self.ended = true;
                self.written = parse(frame, FrameCounts::take).ok();
            }
            _ => {}
        }
        Ok(None)
    }

    fn hold(
        &mut self,
        frame: &Frame,
        described: Vec<(CgroupId, Description)>,
        removed: Vec<CgroupId>,
    ) -> Result<(), Skipped> {
        let bytes = frame.unpacked_bytes + size_of_val(&*described) + size_of_val(&*removed);
        if self.pending_bytes + bytes > MAX_PENDING_BYTES {
            return Err(Skipped::Malformed);
        }
        self.pending_bytes += bytes;
        let names = self.nodes.entry(frame.label.node).or_default();
        names.generation = frame.label.generation;
        names.live.extend(described.iter().map(|&(id, _)| id));
        for id in &removed {
            names.live.remove(id);
        }
        names.described.extend(described);
        names.removed.extend(removed);
        names.bytes += bytes;
        Ok(())
    }
}

/// What a frame before a sample held, if it goes with that sample: this node's, with this end.
fn take_if_for<T>(
    sample: (u16, SystemTime),
    held: &mut Option<(u16, SystemTime, T)>,
) -> Option<Box<T>> {
    let (node, ended_at, contents) = held.take()?;
    ((node, ended_at) == sample).then(|| Box::new(contents))
}

fn parse<T>(frame: &Frame, take: impl FnOnce(&mut Source) -> Option<T>) -> Result<T, Skipped> {
    let payload = frame.unpack().ok_or(Skipped::Malformed)?;
    let mut input = Source::new(&payload).ok_or(Skipped::Malformed)?;
    take(&mut input).ok_or(Skipped::Malformed)
}

impl Damage {
    /// One sentence for each kind of damage, to follow the name of the file or node.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.cut_short {
            warnings
                .push("was cut short; the figures cover the intact seconds before the cut".into());
        }
        if self.bytes > 0 || self.nameless_samples > 0 {
            warnings.push(format!(
                "is damaged; the figures leave out {} unreadable bytes, and {} seconds whose \
                 names were lost",
                self.bytes, self.nameless_samples
            ));
        }
        if self.missing_frames > 0 {
            warnings.push(format!(
                "lacks {} of its frames; the figures leave out what they held",
                self.missing_frames
            ));
        }
        if !self.uncovered.is_zero() {
            warnings.push(format!(
                "has no figures for {:.0} s between its samples; frames are missing, or the \
                 node's clock was set forward",
                self.uncovered.as_secs_f64()
            ));
        }
        if self.doubled_frames > 0 {
            warnings.push(format!(
                "repeats {} of its frames; a repeated second counts once",
                self.doubled_frames
            ));
        }
        if self.trailing_bytes > 0 {
            warnings.push(format!(
                "has {} bytes after its end, which were not read",
                self.trailing_bytes
            ));
        }
        warnings
    }
}
