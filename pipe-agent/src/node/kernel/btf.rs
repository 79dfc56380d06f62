//! Finds the scheduler's fields in the running kernel's BTF. Vendors backport, so every difference
//! between kernels is detected by field, never by version.

use std::collections::HashMap;
use std::path::Path;

use btfparse::{Member, Offset, Readable, TypeInformation, TypeVariant};
use pipe_common::config::{Layout, MISSING};

use super::error::{Error, root_cause};

/// The kernel's types: as aya needs them to attach, and as the programs need them to read.
pub struct Types {
    pub btf: aya::Btf,
    pub layout: Layout,
}

impl Types {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unreadable = |reason| Error::Btf {
            path: path.to_owned(),
            reason,
        };
        let bytes = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
        let btf = aya::Btf::parse(&bytes, aya::Endianness::default())
            .map_err(|error| unreadable(root_cause(&error)))?;
        let types = TypeInformation::new(&Bytes(&bytes))
            .map_err(|error| unreadable(error.message().to_owned()))?;
        let layout = layout(&Structures::new(&types))?;
        Ok(Self { btf, layout })
    }
}

fn layout(kernel: &Structures) -> Result<Layout, Error> {
    const POINTER: &[usize] = &[8];
    const U64: &[usize] = &[8];
    const U32: &[usize] = &[4];
    // Of these the programs read only the low end, which comes first.
    const BYTE_OR_MORE: &[usize] = &[1, 4];
    const U32_OR_MORE: &[usize] = &[4, 8];

    // The verifier accepts a wrong offset to a number without a word, so sizes are checked here.
    let optional = |paths: &[&str], sizes: &[usize]| {
        let mut found = paths.iter().filter_map(|path| kernel.field(path));
        found
            .find(|field| sizes.contains(&field.size))
            .map_or(MISSING, |field| field.offset)
    };
    let required = |paths: &[&str], sizes| match optional(paths, sizes) {
        MISSING => Err(Error::Field(paths[0].to_owned())),
        offset => Ok(offset),
    };
    let throttled_time = [
        "cfs_rq.throttled_clock_self_time",
        "cfs_rq.throttled_clock_pelt_time",
        "cfs_rq.throttled_clock_task_time",
    ];

    Ok(Layout {
        task_state: required(&["task_struct.__state", "task_struct.state"], U32_OR_MORE)?,
        task_pid: required(&["task_struct.pid"], U32)?,
        task_cfs_rq: required(&["task_struct.se.cfs_rq"], POINTER)?,
        task_run_delay: required(&["task_struct.sched_info.run_delay"], U64)?,
        task_last_queued: required(&["task_struct.sched_info.last_queued"], U64)?,
        task_last_arrival: required(&["task_struct.sched_info.last_arrival"], U64)?,
        task_pcount: required(&["task_struct.sched_info.pcount"], U64)?,
        task_on_rq: required(&["task_struct.on_rq"], BYTE_OR_MORE)?,
        task_on_cpu: required(&["task_struct.on_cpu"], BYTE_OR_MORE)?,
        task_prio: required(&["task_struct.prio"], U32)?,
        task_comm: required(&["task_struct.comm"], &[16, 32, 64])?,
        task_sched_delayed: optional(&["task_struct.se.sched_delayed"], BYTE_OR_MORE),
        cfs_rq_rq: required(&["cfs_rq.rq"], POINTER)?,
        cfs_rq_tg: required(&["cfs_rq.tg"], POINTER)?,
        cfs_rq_nr_queued: required(&["cfs_rq.nr_queued", "cfs_rq.nr_running"], U32)?,
        cfs_rq_throttle_count: optional(&["cfs_rq.throttle_count"], U32),
        cfs_rq_throttled_clock: optional(&["cfs_rq.throttled_clock"], U64),
        cfs_rq_throttled_since: optional(&["cfs_rq.throttled_clock_self"], U64),
        cfs_rq_throttled_time: optional(&throttled_time, U64),
        rq_clock: required(&["rq.clock"], U64)?,
        rq_clock_task: required(&["rq.clock_task"], U64)?,
        rq_cpu: required(&["rq.cpu"], U32)?,
        rq_cfs: kernel
            .field("rq.cfs")
            .ok_or(Error::Field("rq.cfs".into()))?
            .offset,
        tg_css_id: required(&["task_group.css.id"], U32)?,
        tg_css_serial: required(&["task_group.css.serial_nr"], U64)?,
        tg_css_cgroup: required(&["task_group.css.cgroup"], POINTER)?,
        tg_cfs_rq: required(&["task_group.cfs_rq"], POINTER)?,
        tg_cfs_rq_is_per_cpu: kernel.points_to_structure("task_group.cfs_rq").into(),
        cgroup_kn: required(&["cgroup.kn"], POINTER)?,
        kn_id: required(&["kernfs_node.id"], U64)?,
        tg_css_children: required(&["task_group.css.children.next"], POINTER)?,
        unused: 0,
    })
}

struct Field {
    offset: u16,
    size: usize,
    type_id: u32,
}

struct Structures<'a> {
    types: &'a TypeInformation,
    /// btfparse's own look-up ignores the kind, and finds a function or variable of the same name.
    by_name: HashMap<&'a str, u32>,
}

impl<'a> Structures<'a> {
    fn new(types: &'a TypeInformation) -> Self {
        // Drivers reuse names. The scheduler's own come first, so in reverse they win.
        let named = types
            .get()
            .iter()
            .rev()
            .filter_map(|(&id, variant)| match variant {
                TypeVariant::Struct(structure) => Some((structure.name().as_deref()?, id)),
                _ => None,
            });
        Self {
            types,
            by_name: named.collect(),
        }
    }

    /// `structure.member.member…`, unless it is absent or a bitfield.
    fn field(&self, path: &str) -> Option<Field> {
        let mut names = path.split('.');
        let outermost = *self.by_name.get(names.next()?)?;
        let (offset, type_id) = names.try_fold((0, outermost), |(offset, type_id), name| {
            let (inner, type_id) = self.member(type_id, name)?;
            Some((offset + inner, type_id))
        })?;
        let size = self.types.size_of(type_id).ok()?;
        Some(Field {
            offset: offset.try_into().ok()?,
            size,
            type_id,
        })
    }

    fn member(&self, type_id: u32, name: &str) -> Option<(u32, u32)> {
        self.members(type_id).iter().find_map(|member| {
            let Offset::ByteOffset(offset) = member.offset() else {
                return None;
            };
            match member.name().filter(|name| !name.is_empty()) {
                Some(found) => (found == name).then_some((offset, member.tid())),
                None => self
                    .member(member.tid(), name)
                    .map(|(inner, id)| (offset + inner, id)),
            }
        })
    }

    fn members(&self, type_id: u32) -> &[Member] {
        match self.bare(type_id) {
            Some(TypeVariant::Struct(structure)) => structure.member_list(),
            Some(TypeVariant::Union(union)) => union.member_list(),
            _ => &[],
        }
    }

    fn points_to_structure(&self, path: &str) -> bool {
        let pointer = self.field(path).and_then(|field| self.bare(field.type_id));
        matches!(pointer, Some(TypeVariant::Ptr(to)) if !self.members(*to.tid()).is_empty())
    }

    /// A type without its aliases and qualifiers.
    fn bare(&self, type_id: u32) -> Option<&TypeVariant> {
        match self.types.get().get(&type_id)? {
            TypeVariant::Typedef(inner) => self.bare(*inner.tid()),
            TypeVariant::Const(inner) => self.bare(*inner.tid()),
            TypeVariant::Volatile(inner) => self.bare(*inner.tid()),
            TypeVariant::TypeTag(inner) => self.bare(*inner.tid()),
            variant => Some(variant),
        }
    }
}

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let source = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        let cut_short = || btfparse::Error::new(btfparse::ErrorKind::EOF, "the file is cut short");
        buffer.copy_from_slice(source.ok_or_else(cut_short)?);
        Ok(())
    }
}
