//! Which cgroup has which slot.
//!
//! The kernel gives a cgroup a free slot at first sight and lists it in the directory. The agent
//! takes the listing away from a cgroup that is gone or past the limit. A slot that was unlisted
//! before a generation ended gets nothing after it, and is free once that generation is read.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use aya::maps::{MapData, Stack};
use pipe_common::counter::{OTHER, Slot};
use pipe_common::state::{Claim, DIRECTORY_ENTRIES, Listing, Tenant};

use super::Error;
use super::programs::Programs;
use super::shared::Shared;
use crate::model::identity::CgroupId;

/// A cgroup as the directory lists it.
#[derive(Clone, Copy, Debug)]
pub struct Unslotted {
    pub cgroup: CgroupId,
    index: usize,
    tenant: Tenant,
}

pub struct Slots {
    claims: Shared<Claim>,
    directory: Shared<Listing>,
    free: Stack<MapData, Slot>,
    may_have_unslotted: bool,
}

impl Slots {
    pub fn new(programs: &mut Programs, count: u32) -> Result<Self, Error> {
        let mut free = Stack::try_from(programs.take_map("FREE_SLOTS")).map_err(Error::read)?;
        // The lowest come out first, so that the rows in use stay together.
        for slot in (OTHER + 1..count).rev() {
            free.push(slot, 0).map_err(Error::read)?;
        }
        Ok(Self {
            claims: Shared::new(programs.take_map("CLAIMS"), count)?,
            directory: Shared::new(programs.take_map("DIRECTORY"), DIRECTORY_ENTRIES)?,
            free,
            may_have_unslotted: false,
        })
    }

    /// In rising order of slot.
    pub fn claimed(&self) -> impl Iterator<Item = (Slot, CgroupId)> {
        let claims = (0..).zip(self.claims.iter()).skip(1);
        let claims = claims.map(|(slot, claim)| (slot, claim.cgroup_id.atomic().load(Acquire)));
        claims
            .filter(|&(_, id)| id != 0)
            .map(|(slot, id)| (slot, CgroupId(id)))
    }

    pub fn unlisted(&self) -> Vec<Slot> {
        let slots = self.claimed().map(|(slot, _)| slot);
        slots
            .filter(|&slot| Tenant(self.listing(slot).tenant.get()).slot() != slot)
            .collect()
    }

    /// How many cgroups found no slot free since the last call.
    pub fn take_overflows(&mut self) -> u64 {
        let overflows = self.claims[OTHER as usize].cgroup_id.take();
        self.may_have_unslotted |= overflows != 0;
        overflows
    }

    /// The cgroups that are summed in `other` for now.
    pub fn unslotted(&mut self) -> Vec<Unslotted> {
        if !self.may_have_unslotted {
            return Vec::new();
        }
        let listed = self
            .directory
            .iter()
            .enumerate()
            .map(|(index, listing)| Unslotted {
                tenant: Tenant(listing.tenant.atomic().load(Acquire)),
                cgroup: CgroupId(listing.cgroup_id.get()),
                index,
            });
        let unslotted: Vec<_> = listed
            .filter(|it| it.tenant.0 != 0 && it.tenant.slot() == OTHER && it.cgroup.0 != 0)
            .collect();
        self.may_have_unslotted = !unslotted.is_empty();
        unslotted
    }

    /// Sends the slot's cgroup to `other` from the next generation on.
    pub fn unlist(&mut self, slot: Slot) {
        let listing = self.listing(slot);
        let tenant = Tenant(listing.tenant.get());
        if tenant.slot() == slot {
            replace(listing, tenant, OTHER);
            self.may_have_unslotted = true;
        }
    }

    /// Gives a cgroup a slot, if one is free.
    pub fn assign(&mut self, to: Unslotted) {
        if let Ok(slot) = self.free.pop(0) {
            let claim = &self.claims[slot as usize];
            claim.listing.set(to.index as u64);
            claim.cgroup_id.set(to.cgroup.0);
            replace(&self.directory[to.index], to.tenant, slot);
        }
    }

    /// Leaves a cgroup in `other` for good.
    pub fn forget(&self, gone: Unslotted) {
        let id = self.directory[gone.index].cgroup_id.atomic();
        _ = id.compare_exchange(gone.cgroup.0, 0, AcqRel, Acquire);
    }

    pub fn release(&mut self, slot: Slot) -> Result<(), Error> {
        self.claims[slot as usize].cgroup_id.set(0);
        self.free.push(slot, 0).map_err(Error::read)
    }

    fn listing(&self, slot: Slot) -> &Listing {
        &self.directory[self.claims[slot as usize].listing.get() as usize]
    }
}

/// Does nothing if a new cgroup has taken the listing meanwhile.
fn replace(listing: &Listing, tenant: Tenant, slot: Slot) {
    let word = listing.tenant.atomic();
    _ = word.compare_exchange(tenant.0, tenant.with_slot(slot).0, AcqRel, Acquire);
}
