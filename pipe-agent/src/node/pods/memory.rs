//! What cgroups were last called. Sources forget a container before its last waits are counted.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Keeps a value for each cgroup directory, until the second sweep after that has gone.
pub struct Memory<T>(HashMap<PathBuf, Remembered<T>>);

struct Remembered<T> {
    value: T,
    is_gone: bool,
}

impl<T> Memory<T> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn get(&self, dir: &Path) -> Option<&T> {
        self.0.get(dir).map(|entry| &entry.value)
    }

    pub fn keep(&mut self, dir: &Path, value: T) {
        let is_gone = false;
        self.0.insert(dir.to_owned(), Remembered { value, is_gone });
    }

    pub fn sweep(&mut self) {
        self.0.retain(|dir, entry| {
            let is_gone = matches!(dir.try_exists(), Ok(false));
            let was_gone = std::mem::replace(&mut entry.is_gone, is_gone);
            !(was_gone && entry.is_gone)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outlasts_a_directory_by_one_sweep() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut memory) = (dir.path().to_owned(), Memory::new());
        memory.keep(&path, 7);
        (0..3).for_each(|_| memory.sweep());
        drop(dir);
        memory.sweep();
        assert_eq!(memory.get(&path), Some(&7));
        memory.sweep();
        assert_eq!(memory.get(&path), None);
    }
}
