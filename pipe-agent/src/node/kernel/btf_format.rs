//! Looks up the fields of structures in BTF, the kernel's description of its own types. The format
//! is in the kernel's `Documentation/bpf/btf.rst`.
//!
//! It is read in place. aya's parser does not show members, and a parser that copies every type
//! takes ten times the file's size, which is more than the agent needs for all else.

use std::collections::HashMap;
use std::ffi::CStr;

const MAGIC: u16 = 0xeb9f;

/// A type starts with its name, its kind and count, and its size or the type that it refers to.
/// A member is its name, its type and its offset in bits.
const RECORD_BYTES: usize = 12;

/// A damaged file can hold a type that contains itself.
const MAX_NESTING: usize = 8;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not BTF")]
    NotBtf,
    #[error("it is cut short")]
    CutShort,
    #[error("it has a type of the unknown kind {0}")]
    UnknownKind(u32),
}

pub struct Btf<'a> {
    /// The type with id 1 comes first. Id 0 is `void`.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
    structures: HashMap<&'a [u8], Type<'a>>,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u32,
    pub size: usize,
    type_id: u32,
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        if !bytes.starts_with(&MAGIC.to_ne_bytes()) {
            return Err(Malformed::NotBtf);
        }
        // After its own length, the header has the offset and the length of each section.
        let section = |first_word| {
            let header = |index| word(bytes.get(..24)?, index).map(|it| it as usize);
            let start = header(1)? + header(first_word)?;
            bytes.get(start..start + header(first_word + 1)?)
        };
        let (mut rest, strings) = section(2).zip(section(4)).ok_or(Malformed::CutShort)?;

        let mut btf = Self {
            types: Vec::new(),
            strings,
            structures: HashMap::new(),
        };
        while !rest.is_empty() {
            let next = Type::take_from(&mut rest)?;
            if next.kind() == kind::STRUCT {
                // Drivers reuse names. The scheduler's own structures come first, and stay.
                btf.structures.entry(btf.name(next.0)).or_insert(next);
            }
            btf.types.push(next);
        }
        Ok(btf)
    }

    /// `structure.member.member…`, unless it is absent or a bitfield.
    pub fn field(&self, path: &str) -> Option<Field> {
        let mut names = path.split('.');
        let outermost = *self.structures.get(names.next()?.as_bytes())?;
        let first = self.member(outermost, names.next()?, MAX_NESTING)?;
        let (offset, type_id) = names.try_fold(first, |(offset, type_id), name| {
            let (inner, type_id) = self.member(self.bare(type_id)?, name, MAX_NESTING)?;
            Some((offset.checked_add(inner)?, type_id))
        })?;
        Some(Field {
            offset,
            size: self.size(type_id, MAX_NESTING)?,
            type_id,
        })
    }

    pub fn points_to_structure(&self, field: Field) -> bool {
        let pointer = self.bare(field.type_id);
        let pointer = pointer.filter(|it| it.kind() == kind::POINTER);
        let target = pointer.and_then(|it| self.bare(it.size_or_target()));
        target.is_some_and(|it| it.kind() == kind::STRUCT)
    }

    /// A member's offset in bytes and its type. As in C, it may be inside a member without a name.
    fn member(&self, parent: Type, name: &str, nesting: usize) -> Option<(u32, u32)> {
        parent.members().find_map(|member| {
            let (type_id, bits) = (word(member, 1)?, word(member, 2)?);
            // A bitfield has its width in the top byte.
            let offset = (bits % 8 == 0 && bits >> 24 == 0).then_some(bits / 8)?;
            match self.name(member) {
                [] => {
                    let inner = self.member(self.bare(type_id)?, name, nesting.checked_sub(1)?);
                    inner.map(|(inner, type_id)| (offset + inner, type_id))
                }
                found => (found == name.as_bytes()).then_some((offset, type_id)),
            }
        })
    }

    fn size(&self, type_id: u32, nesting: usize) -> Option<usize> {
        let bare = self.bare(type_id)?;
        match bare.kind() {
            kind::POINTER => Some(size_of::<usize>()),
            kind::ARRAY => {
                let (element, count) = (word(bare.0, 3)?, word(bare.0, 5)?);
                (self.size(element, nesting.checked_sub(1)?)?).checked_mul(count as usize)
            }
            _ => Some(bare.size_or_target() as usize),
        }
    }

    /// A type without its aliases and qualifiers.
    fn bare(&self, mut type_id: u32) -> Option<Type<'a>> {
        use kind::{CONST, RESTRICT, TYPE_TAG, TYPEDEF, VOLATILE};
        for _ in 0..MAX_NESTING {
            let found = *self.types.get(type_id.checked_sub(1)? as usize)?;
            match found.kind() {
                TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => {
                    type_id = found.size_or_target();
                }
                _ => return Some(found),
            }
        }
        None
    }

    /// Of a type or a member. Empty if it has none.
    fn name(&self, record: &[u8]) -> &'a [u8] {
        let from = word(record, 0).and_then(|offset| self.strings.get(offset as usize..));
        let name = from.and_then(|from| CStr::from_bytes_until_nul(from).ok());
        name.map_or(&[], CStr::to_bytes)
    }
}

/// The bytes of one type.
#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

impl<'a> Type<'a> {
    fn take_from(rest: &mut &'a [u8]) -> Result<Self, Malformed> {
        use kind::*;
        let info = word(rest, 1).ok_or(Malformed::CutShort)?;
        let count = (info & 0xffff) as usize;
        let trailer = match Self(rest).kind() {
            POINTER | FORWARD | FUNCTION | FLOAT => 0,
            TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => 0,
            INT | VARIABLE | DECLARATION_TAG => 4,
            ARRAY => 12,
            ENUM | PROTOTYPE => 8 * count,
            STRUCT | UNION | SECTION | ENUM64 => 12 * count,
            unknown => return Err(Malformed::UnknownKind(unknown)),
        };
        let bytes = rest.split_off(..RECORD_BYTES + trailer);
        bytes.map(Self).ok_or(Malformed::CutShort)
    }

    fn kind(self) -> u32 {
        word(self.0, 1).map_or(0, |info| info >> 24 & 0x1f)
    }

    fn size_or_target(self) -> u32 {
        word(self.0, 2).unwrap_or(0)
    }

    fn members(self) -> impl Iterator<Item = &'a [u8]> {
        let members = match self.kind() {
            kind::STRUCT | kind::UNION => &self.0[RECORD_BYTES..],
            _ => &[],
        };
        members.chunks_exact(RECORD_BYTES)
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use btfparse::{Offset, TypeInformation, TypeVariant};

    use super::*;

    fn of_this_kernel() -> Vec<u8> {
        std::fs::read("/sys/kernel/btf/vmlinux").unwrap()
    }

    struct Bytes(Vec<u8>);

    impl btfparse::Readable for Bytes {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
            Ok(())
        }
    }

    #[test]
    fn the_schedulers_fields_are_where_another_parser_finds_them() {
        let bytes = Bytes(of_this_kernel());
        let ours = Btf::parse(&bytes.0).unwrap();
        let theirs = TypeInformation::new(&bytes).unwrap();
        for name in ["task_struct", "cfs_rq", "rq", "task_group"] {
            let structure = theirs.get().values().find_map(|found| match found {
                TypeVariant::Struct(it) if it.name().as_deref() == Some(name) => Some(it),
                _ => None,
            });
            for member in structure.unwrap().member_list() {
                let Some(member_name) = member.name().filter(|it| !it.is_empty()) else {
                    continue;
                };
                let expected = match member.offset() {
                    Offset::ByteOffset(at) => Some((at, theirs.size_of(member.tid()).unwrap())),
                    Offset::BitOffsetAndSize(..) => None,
                };
                let path = format!("{name}.{member_name}");
                let found = ours.field(&path).map(|it| (it.offset, it.size));
                assert_eq!(found, expected, "{path}");
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_is_refused() {
        let bytes = of_this_kernel();
        for length in [2, 23, 24, 1000, bytes.len() - 1] {
            let parsed = Btf::parse(&bytes[..length]);
            assert_eq!(parsed.err(), Some(Malformed::CutShort));
        }
    }

    #[test]
    fn a_structure_that_contains_itself_has_no_such_field() {
        let header = [u32::from(MAGIC), 24, 0, 24, 24, 4];
        let structure = [1, kind::STRUCT << 24 | 1, 8];
        let unnamed_member = [0, 1, 0];
        let words = [&header[..], &structure, &unnamed_member].concat();
        let bytes = [bytemuck::cast_slice(&words), &b"\0rq\0"[..]].concat();
        assert!(Btf::parse(&bytes).unwrap().field("rq.clock").is_none());
    }
}
