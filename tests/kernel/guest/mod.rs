//! Tests that change the whole machine, or need it to themselves. Each gets a guest of its own.

mod cpus_48;
mod hotplug;
mod idle;
mod lockdown;
mod slow;
mod thread_ids;
