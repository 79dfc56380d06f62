//! The file header, and the compressed and checksummed frames that follow it.

use std::io::{self, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub const MAGIC: &[u8; 8] = b"\x89PipeRec";
pub const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = MAGIC.len() + 4;

const MARKER: [u8; 4] = *b"\xf7Pfr";
const HEADER_BYTES: usize = 27;

/// No payload is longer, packed or unpacked.
const MAX_PAYLOAD_BYTES: usize = 32 << 20;

pub fn file_header() -> Bytes {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat().into()
}

/// Not an enum, because readers skip the kinds that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    pub const CHECKPOINT: Self = Self(1);
    pub const NAMES: Self = Self(2);
    pub const SAMPLE: Self = Self(3);
    pub const FOCUS: Self = Self(4);
    pub const NOTE: Self = Self(5);
    pub const END: Self = Self(6);
    pub const SCHEDULING: Self = Self(7);
    pub const DETAIL: Self = Self(8);

    /// Of a frame that [`pack`] made.
    pub fn of(frame: &[u8]) -> Self {
        Self(frame[MARKER.len()])
    }
}

/// What a reader needs to know to decide whether to unpack a frame.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub kind: Kind,
    pub node: u16,
    /// How many times the node's names have changed. It tells a reader that it missed a change.
    pub generation: u32,
}

impl Label {
    /// For a frame that concerns no node in particular.
    pub fn global(kind: Kind) -> Self {
        Self {
            kind,
            node: 0,
            generation: 0,
        }
    }
}

/// A frame whose payload is `parts`, joined. Each part gets its own entropy table.
pub fn pack(label: Label, parts: &[impl AsRef<[u8]>]) -> io::Result<Bytes> {
    let unpacked: usize = parts.iter().map(|part| part.as_ref().len()).sum();
    let mut zstd = zstd::Encoder::new(Vec::new(), 1)?;
    zstd.set_pledged_src_size(Some(unpacked as u64))?;
    for part in parts {
        zstd.write_all(part.as_ref())?;
        zstd.flush()?;
    }
    let payload = zstd.finish()?;
    if unpacked.max(payload.len()) > MAX_PAYLOAD_BYTES {
        return Err(io::Error::other(format!(
            "one second takes {unpacked} bytes, more than a frame holds; lower --max-cgroups"
        )));
    }

    let mut frame = Vec::with_capacity(HEADER_BYTES + payload.len());
    frame.put_slice(&MARKER);
    frame.put_u8(label.kind.0);
    frame.put_u16_le(label.node);
    frame.put_u32_le(label.generation);
    frame.put_u32_le(payload.len() as u32);
    frame.put_u32_le(unpacked as u32);
    frame.put_u32_le(crc32fast::hash(&payload));
    frame.put_u32_le(crc32fast::hash(&frame));
    frame.put_slice(&payload);
    Ok(frame.into())
}

pub struct Frame {
    pub label: Label,
    pub unpacked_bytes: usize,
    payload: BytesMut,
}

impl Frame {
    pub fn unpack(&self) -> Option<Vec<u8>> {
        zstd::bulk::decompress(&self.payload, self.unpacked_bytes).ok()
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }
}

pub enum Next {
    Intact(Frame),
    /// This many bytes were dropped.
    Damaged(usize),
    Incomplete,
}

/// Takes one frame, or one stretch of damage, off the front of `input`.
pub fn next(input: &mut BytesMut) -> Next {
    let Some(bytes) = input.first_chunk() else {
        return Next::Incomplete;
    };
    let Some(header) = Header::parse(bytes) else {
        let marker = input[1..].iter().position(|&byte| byte == MARKER[0]);
        let damaged = marker.map_or(input.len(), |at| at + 1);
        input.advance(damaged);
        return Next::Damaged(damaged);
    };
    if input.len() < HEADER_BYTES + header.packed_bytes {
        return Next::Incomplete;
    }
    input.advance(HEADER_BYTES);
    let frame = Frame {
        label: header.label,
        unpacked_bytes: header.unpacked_bytes,
        payload: input.split_to(header.packed_bytes),
    };
    if crc32fast::hash(&frame.payload) == header.checksum {
        Next::Intact(frame)
    } else {
        Next::Damaged(frame.size())
    }
}

struct Header {
    label: Label,
    packed_bytes: usize,
    unpacked_bytes: usize,
    checksum: u32,
}

impl Header {
    fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let mut fields = bytes.strip_prefix(&MARKER)?;
        let header = Self {
            label: Label {
                kind: Kind(fields.get_u8()),
                node: fields.get_u16_le(),
                generation: fields.get_u32_le(),
            },
            packed_bytes: fields.get_u32_le() as usize,
            unpacked_bytes: fields.get_u32_le() as usize,
            checksum: fields.get_u32_le(),
        };
        let intact = fields.get_u32_le() == crc32fast::hash(&bytes[..HEADER_BYTES - 4]);
        let bounded = header.packed_bytes.max(header.unpacked_bytes) <= MAX_PAYLOAD_BYTES;
        (intact && bounded).then_some(header)
    }
}
