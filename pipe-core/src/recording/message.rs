//! What a recording or a stream says, once it is decoded.

use crate::model::focus::Focus;
use crate::model::node::Node;
use crate::model::sample::Sample;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Comes once, before the node's samples.
    Node(NodeIndex, Node),
    Sample(NodeIndex, Sample),
    Focus(Focus),
    /// A warning that every report of the recording repeats.
    Note(String),
}

/// Tells the nodes of one recording apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIndex(pub u16);
