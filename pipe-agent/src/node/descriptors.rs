//! How the limit on open files is shared out. Collection comes first, then clients, and what is
//! left keeps quota files open.

use rustix::process::{Resource, getrlimit, setrlimit};

/// The maps, programs and listeners, and the few files that a reading opens and closes again.
const FOR_COLLECTION: usize = 52;

/// Each of the two ports has connections that wait and connections that are answered.
const KINDS_OF_CLIENT: usize = 4;
/// Or a probe and a scrape would push each other out.
const FEWEST_CLIENTS: usize = 2;

/// More than collection and all clients ever have.
const NEVER_FOR_QUOTAS: usize = 512;

/// An open cgroup file that has been read holds a page of kernel memory, of 4 to 64 KiB.
const MOST_BYTES_IN_QUOTA_FILES: usize = 16 << 20;

/// How many connections of one kind may be open, if `wanted` are asked for.
pub fn for_clients(wanted: usize) -> usize {
    let share = limit().saturating_sub(FOR_COLLECTION) / KINDS_OF_CLIENT;
    wanted.min(share.max(FEWEST_CLIENTS))
}

/// How many quota files may stay open.
pub fn for_quotas() -> usize {
    let most = MOST_BYTES_IN_QUOTA_FILES / rustix::param::page_size();
    limit().saturating_sub(NEVER_FOR_QUOTAS).min(most)
}

/// The limit, once it has been raised as far as it goes without privileges.
fn limit() -> usize {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, open_files) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let limit = getrlimit(Resource::Nofile).current;
    limit.map_or(usize::MAX, |limit| limit as usize)
}
