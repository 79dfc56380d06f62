//! What the stream's readers want to know of single threads, each for a bounded time.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::node::detail::Wanted;

/// A `top` that somebody left running must not cost the node for good.
const LONGEST: Duration = Duration::from_mins(15);

/// It holds until it is dropped, or its time is up.
pub struct Wish {
    pub wanted: Wanted,
    until: Instant,
}

#[derive(Default)]
pub struct Wishes(Mutex<Vec<Weak<Wish>>>);

impl Wishes {
    pub fn add(&self, wanted: Wanted) -> Arc<Wish> {
        let until = Instant::now() + LONGEST;
        let wish = Arc::new(Wish { wanted, until });
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.push(Arc::downgrade(&wish));
        wish
    }

    pub fn most_at(&self, now: Instant) -> Wanted {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| it.upgrade().is_some_and(|it| it.until > now));
        let wanted = all.iter().filter_map(|it| Some(it.upgrade()?.wanted));
        wanted.max().unwrap_or(Wanted::Nothing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wish_ends_with_its_reader_or_its_time() {
        let wishes = Wishes::default();
        let (_top, profile) = (wishes.add(Wanted::Threads), wishes.add(Wanted::Stacks));
        assert_eq!(wishes.most_at(Instant::now()), Wanted::Stacks);
        drop(profile);
        assert_eq!(wishes.most_at(Instant::now()), Wanted::Threads);
        assert_eq!(wishes.most_at(Instant::now() + LONGEST), Wanted::Nothing);
    }
}
