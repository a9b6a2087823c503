//! Equal nodes share one description, so work on descriptions is done once for all of them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Info;

/// The pool is swept for descriptions that no node has once it has doubled, and grown by this.
const SWEEP_MARGIN: usize = 1024;

/// Keeps one copy of each description.
#[derive(Debug, Default)]
pub struct Pool {
    known: HashSet<Arc<Info>>,
    sweep_at: usize,
}

impl Pool {
    pub fn share(&mut self, info: Info) -> Arc<Info> {
        match self.known.get(&info) {
            Some(known) => known.clone(),
            None => self.insert(Arc::new(info)),
        }
    }

    /// Like [`Self::share`], for a description that was read from the store.
    pub(super) fn share_again(&mut self, info: &Arc<Info>) -> Arc<Info> {
        match self.known.get(info) {
            Some(known) => known.clone(),
            None => self.insert(info.clone()),
        }
    }

    fn insert(&mut self, info: Arc<Info>) -> Arc<Info> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = 2 * self.known.len() + SWEEP_MARGIN;
        }

        self.known.insert(info.clone());
        info
    }
}

/// Works something out once for each shared description, however many nodes point at it.
#[derive(Debug)]
pub struct Memo<'a, T> {
    index_by_address: HashMap<usize, usize>,
    values: Vec<(&'a Info, T)>,
    /// Neighbours are often equal, so the last answer is tried first.
    last_index: usize,
}

impl<T> Default for Memo<'_, T> {
    fn default() -> Self {
        Self {
            index_by_address: HashMap::default(),
            values: Vec::new(),
            last_index: 0,
        }
    }
}

impl<'a, T> Memo<'a, T> {
    pub fn get(&mut self, info: &'a Info, make: impl FnOnce(&'a Info) -> T) -> &mut T {
        let last = self.values.get(self.last_index);
        if !last.is_some_and(|(last, _)| std::ptr::eq(*last, info)) {
            let address = std::ptr::from_ref(info).addr();
            self.last_index = *self.index_by_address.entry(address).or_insert_with(|| {
                self.values.push((info, make(info)));
                self.values.len() - 1
            });
        }

        &mut self.values[self.last_index].1
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// In order of first use.
    pub fn into_values(self) -> Vec<(&'a Info, T)> {
        self.values
    }
}
