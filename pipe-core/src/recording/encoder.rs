//! Turns samples into frames.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bytes::Bytes;

use super::columns::{Column, Sink};
use super::continuity::FrameCounts;
use super::frame::{self, Kind, Label};
use super::message::{Message, NodeIndex};
use super::{detail, sample, scheduling, wire};
use crate::model::identity::{CgroupId, Description};
use crate::model::node::{HookMode, Node};
use crate::model::sample::Sample;

/// The most samples that a damaged change of names can take with it.
const SAMPLES_PER_CHECKPOINT: u64 = 60;

/// The frames of one sample, in the order in which they are written.
#[derive(Clone)]
pub struct Frames {
    /// The node and all its names as they were before the sample. Reading can start here.
    pub checkpoint: Option<Bytes>,
    pub names: Option<Bytes>,
    pub scheduling: Option<Bytes>,
    pub detail: Option<Bytes>,
    pub figures: Bytes,
}

impl Frames {
    pub fn iter(&self) -> impl Iterator<Item = &Bytes> {
        [
            &self.checkpoint,
            &self.names,
            &self.scheduling,
            &self.detail,
        ]
        .into_iter()
        .flatten()
        .chain([&self.figures])
    }
}

pub struct NodeEncoder {
    index: NodeIndex,
    node: Node,
    names: BTreeMap<CgroupId, Description>,
    generation: u32,
    samples: u64,
}

impl NodeEncoder {
    pub fn new(index: NodeIndex, node: Node) -> Self {
        Self {
            index,
            node,
            names: BTreeMap::new(),
            generation: 0,
            samples: 0,
        }
    }

    /// Those who start to read at a later checkpoint see this mode.
    pub fn set_hooks(&mut self, hooks: HookMode) {
        self.node.hooks = hooks;
    }

    pub fn encode(&mut self, sample: &Sample) -> io::Result<Frames> {
        let due = self.samples.is_multiple_of(SAMPLES_PER_CHECKPOINT);
        let renames = !sample.described.is_empty() || !sample.removed.is_empty();
        self.samples += 1;
        let checkpoint = due.then(|| self.checkpoint());
        let names = renames.then(|| self.rename(sample));
        let scheduling = (sample.scheduling.as_ref())
            .map(|it| self.pack(Kind::SCHEDULING, scheduling::encode(sample.ended_at, it)));
        let detail = (sample.detail.as_ref())
            .map(|it| self.pack(Kind::DETAIL, detail::encode(sample.ended_at, it)));
        Ok(Frames {
            checkpoint: checkpoint.transpose()?,
            names: names.transpose()?,
            scheduling: scheduling.transpose()?,
            detail: detail.transpose()?,
            figures: self.pack(Kind::SAMPLE, sample::encode(sample))?,
        })
    }

    fn checkpoint(&self) -> io::Result<Bytes> {
        let mut out = Sink::default();
        wire::put_node(&mut out, &self.node);
        out.list(self.names.iter(), |out, (&id, description)| {
            wire::put_description(out, id, description);
        });
        wire::put_container_names(&mut out, self.names.values());
        self.pack(Kind::CHECKPOINT, out)
    }

    fn rename(&mut self, sample: &Sample) -> io::Result<Bytes> {
        self.generation = self.generation.wrapping_add(1);
        let mut out = Sink::default();
        out.list(sample.described.iter(), |out, (id, description)| {
            self.names.insert(*id, description.clone());
            wire::put_description(out, *id, description);
        });
        out.list(sample.removed.iter(), |out, id| {
            self.names.remove(id);
            out.put(Column::Ids, id.0);
        });
        wire::put_container_names(&mut out, sample.described.iter().map(|it| &it.1));
        self.pack(Kind::NAMES, out)
    }

    fn pack(&self, kind: Kind, payload: Sink) -> io::Result<Bytes> {
        let label = Label {
            kind,
            node: self.index.0,
            generation: self.generation,
        };
        frame::pack(label, &payload.into_parts())
    }
}

pub fn note_frame(text: &str) -> io::Result<Bytes> {
    let mut out = Sink::default();
    out.put(Column::General, text);
    frame::pack(Label::global(Kind::NOTE), &out.into_parts())
}

/// `written` counts all the frames before it.
pub fn end_frame(written: &FrameCounts) -> io::Result<Bytes> {
    let mut out = Sink::default();
    written.put(&mut out);
    frame::pack(Label::global(Kind::END), &out.into_parts())
}

/// Writes a recording as it goes, and buffers nothing: what a call wrote survives a SIGKILL.
pub struct Writer<W> {
    out: W,
    nodes: BTreeMap<NodeIndex, NodeEncoder>,
    written: FrameCounts,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&frame::file_header())?;
        let (nodes, written) = Default::default();
        Ok(Self {
            out,
            nodes,
            written,
        })
    }

    /// A node comes before its samples.
    pub fn write(&mut self, message: &Message) -> io::Result<()> {
        match message {
            Message::Node(index, node) => {
                self.nodes
                    .insert(*index, NodeEncoder::new(*index, node.clone()));
                Ok(())
            }
            Message::Sample(index, sample) => {
                let node = self
                    .nodes
                    .get_mut(index)
                    .ok_or(io::ErrorKind::InvalidInput)?;
                node.encode(sample)?
                    .iter()
                    .try_for_each(|f| self.write_frame(f))
            }
            Message::Focus(focus) => {
                let mut out = Sink::default();
                wire::put_focus(&mut out, focus);
                let frame = frame::pack(Label::global(Kind::FOCUS), &out.into_parts())?;
                self.write_frame(&frame)
            }
            Message::Note(text) => self.write_frame(&note_frame(text)?),
        }
    }

    fn write_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.written.add(Kind::of(frame));
        self.out.write_all(frame)
    }

    /// Marks the recording as complete.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(&end_frame(&self.written)?)?;
        Ok(self.out)
    }
}
