//! Payloads as columns of postcard values. Like values lie together, and so compress better.

use std::time::Duration;

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

/// In the order in which a payload holds them.
#[derive(Clone, Copy)]
pub enum Column {
    General,
    Ids,
    BucketSteps,
    BucketCounts,
    Nanoseconds,
    Slices,
}

const COLUMNS: usize = 6;

/// What the lists of one payload may take in memory, whatever lengths they claim.
const LIST_BUDGET_BYTES: usize = 64 << 20;

/// Over two years. The bound leaves room to add durations up.
const MAX_NANOSECONDS: u64 = 1 << 56;

#[derive(Default)]
pub struct Sink([Vec<u8>; COLUMNS]);

impl Sink {
    #[inline]
    pub fn put(&mut self, column: Column, value: impl Serialize) {
        postcard::serialize_with_flavor(&value, ByteByByte(&mut self.0[column as usize]))
            .expect("wire types have known lengths, and a Vec takes every write");
    }

    #[inline]
    pub fn duration(&mut self, duration: Duration) {
        self.put(Column::Nanoseconds, nanoseconds(duration));
    }

    pub fn list<I: ExactSizeIterator>(
        &mut self,
        items: I,
        mut put: impl FnMut(&mut Self, I::Item),
    ) {
        self.put(Column::General, items.len());
        items.for_each(|item| put(self, item));
    }

    /// The lengths of the columns, then the columns.
    pub fn into_parts(self) -> Vec<Vec<u8>> {
        let mut lengths = Self::default();
        lengths.put(Column::General, self.0.each_ref().map(Vec::len));
        lengths.0.into_iter().take(1).chain(self.0).collect()
    }
}

/// Most values take one byte, and pushing that is much quicker than copying a slice.
struct ByteByByte<'a>(&'a mut Vec<u8>);

impl Flavor for ByteByByte<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(MAX_NANOSECONDS.into()) as u64
}

pub fn duration(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds <= MAX_NANOSECONDS).then(|| Duration::from_nanos(nanoseconds))
}

/// Reads what a [`Sink`] wrote. `None` means that the payload is malformed.
pub struct Source<'a> {
    columns: [&'a [u8]; COLUMNS],
    budget: usize,
}

impl<'a> Source<'a> {
    pub fn new(payload: &'a [u8]) -> Option<Self> {
        let (lengths, mut rest) = postcard::take_from_bytes::<[usize; COLUMNS]>(payload).ok()?;
        let mut columns = [rest; COLUMNS];
        for (column, length) in columns.iter_mut().zip(lengths) {
            *column = rest.split_off(..length)?;
        }
        Some(Self {
            columns,
            budget: LIST_BUDGET_BYTES,
        })
    }

    #[inline]
    pub fn take<T: Deserialize<'a>>(&mut self, column: Column) -> Option<T> {
        let column = &mut self.columns[column as usize];
        let (value, rest) = postcard::take_from_bytes(column).ok()?;
        *column = rest;
        Some(value)
    }

    /// Whether a column has more values. It has none where the writer predates what comes next.
    pub fn has_more(&self, column: Column) -> bool {
        !self.columns[column as usize].is_empty()
    }

    #[inline]
    pub fn duration(&mut self) -> Option<Duration> {
        duration(self.take(Column::Nanoseconds)?)
    }

    pub fn optional_duration(&mut self) -> Option<Option<Duration>> {
        match self.take(Column::General)? {
            None => Some(None),
            Some(nanoseconds) => duration(nanoseconds).map(Some),
        }
    }

    pub fn list<T>(&mut self, mut take: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let length: usize = self.take(Column::General)?;
        self.budget = (self.budget).checked_sub(length.checked_mul(size_of::<T>())?)?;
        let mut items = Vec::with_capacity(length);
        for _ in 0..length {
            items.push(take(self)?);
        }
        Some(items)
    }
}
