//! Shares something scarce among users, so that none can use it up.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex},
};

use crate::lock;

/// Nobody may hold more than remains free. So one holder gets at most half of the capacity, the
/// next half of the rest, and so on, and there is room for a newcomer without a list of users.
pub struct Quota<Holder>(Arc<Mutex<Account<Holder>>>);

/// A part of a quota, which is given back when this is dropped.
pub struct Grant<Holder: Eq + Hash> {
    account: Arc<Mutex<Account<Holder>>>,
    holder: Holder,
    amount: u64,
}

struct Account<Holder> {
    free: u64,
    held: HashMap<Holder, u64>,
}

impl<Holder: Clone + Eq + Hash> Quota<Holder> {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(Account {
            free: capacity,
            held: HashMap::new(),
        })))
    }

    /// `None` if the holder would then have more than its share.
    pub fn take(&self, holder: &Holder, amount: u64) -> Option<Grant<Holder>> {
        let mut account = lock(&self.0);
        let free = account.free.checked_sub(amount)?;
        let held = account.held.get(holder).unwrap_or(&0) + amount;
        if held > free {
            return None;
        }

        account.free = free;
        account.held.insert(holder.clone(), held);
        Some(Grant {
            account: self.0.clone(),
            holder: holder.clone(),
            amount,
        })
    }
}

impl<Holder> Clone for Quota<Holder> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Holder: Eq + Hash> Drop for Grant<Holder> {
    fn drop(&mut self) {
        let mut account = lock(&self.account);
        account.free += self.amount;

        if let Some(held) = account.held.get_mut(&self.holder) {
            *held -= self.amount;
            if *held == 0 {
                account.held.remove(&self.holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holder_gets_half_of_what_the_earlier_ones_have_left() {
        let quota = Quota::new(16);
        let take_all = |holder| Vec::from_iter(std::iter::from_fn(|| quota.take(&holder, 1)));

        let grants = ["ada", "bob", "eve"].map(take_all);
        assert_eq!(grants.each_ref().map(Vec::len), [8, 4, 2]);

        drop(grants);
        assert!(lock(&quota.0).held.is_empty());
        assert!(quota.take(&"ada", 9).is_none());
        assert!(quota.take(&"ada", u64::MAX).is_none());
        assert!(quota.take(&"ada", 8).is_some());
    }
}
