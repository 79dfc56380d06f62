//! A bound on connections. When there are too many the oldest is dropped, not the newest refused,
//! so that idle and slow clients cannot lock out a probe or a scrape.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use tokio::sync::Notify;

pub struct Queue {
    limit: usize,
    most_seconds: Option<usize>,
    opened_at: Instant,
    /// Each with the second in which it joined.
    places: Mutex<Vec<(u64, Weak<Place>)>>,
}

/// Dropping it leaves the queue.
pub struct Place {
    hang_up: Arc<Notify>,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            most_seconds: None,
            opened_at: Instant::now(),
            places: Mutex::default(),
        }
    }

    /// Also bounds the number of different seconds in which its members joined.
    pub fn spanning_seconds(mut self, most: usize) -> Self {
        self.most_seconds = Some(most);
        self
    }

    /// `hang_up` is notified if the connection is pushed out.
    pub fn join(&self, hang_up: &Arc<Notify>) -> Arc<Place> {
        let hang_up = hang_up.clone();
        let place = Arc::new(Place { hang_up });
        let mut places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        places.retain(|(_, place)| place.strong_count() > 0);
        places.push((self.opened_at.elapsed().as_secs(), Arc::downgrade(&place)));

        let seconds = |places: &[(u64, _)]| places.chunk_by(|a, b| a.0 == b.0).count();
        while places.len() > self.limit
            || (self.most_seconds).is_some_and(|most| seconds(&places) > most)
        {
            if let Some(oldest) = places.remove(0).1.upgrade() {
                oldest.hang_up.notify_one();
            }
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn pushed_out(places: &[Arc<Place>]) -> Vec<bool> {
        let was_told = |place: &Arc<Place>| place.hang_up.notified().now_or_never().is_some();
        places.iter().map(was_told).collect()
    }

    #[test]
    fn the_oldest_go_when_there_are_too_many_or_from_too_many_seconds() {
        let mut queue = Queue::new(3).spanning_seconds(2);
        let mut join_after = |seconds| {
            queue.opened_at -= Duration::from_secs(seconds);
            queue.join(&Arc::default())
        };
        let burst = [0; 4].map(&mut join_after);
        assert_eq!(pushed_out(&burst), [true, false, false, false]);
        drop(burst);
        let trickle = [2; 3].map(&mut join_after);
        assert_eq!(pushed_out(&trickle), [true, false, false]);
    }
}
