//! Deadlines in order, with real removal, so an idle loop has nothing to wake up for.

use std::collections::BTreeMap;
use std::time::Instant;

/// Names one pending deadline. It is harmless once that has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerKey {
    pub at: Instant,
    serial: u64,
}

pub(crate) struct Timers<T> {
    pending: BTreeMap<TimerKey, T>,
    serial: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Timers { pending: BTreeMap::new(), serial: 0 }
    }
}

impl<T> Timers<T> {
    /// Moves the deadline kept in `slot` to `at`.
    pub fn set(&mut self, slot: &mut Option<TimerKey>, at: Instant, timer: T) {
        self.clear(slot);
        self.serial += 1;
        let key = TimerKey { at, serial: self.serial };
        self.pending.insert(key, timer);
        *slot = Some(key);
    }

    /// Makes sure that `slot` fires no later than `at`. A deadline that keeps moving away then costs nothing until it
    /// fires; its owner must check on expiry whether it is really due.
    pub fn set_by(&mut self, slot: &mut Option<TimerKey>, at: Instant, timer: T) {
        if slot.is_none_or(|key| key.at > at) {
            self.set(slot, at, timer);
        }
    }

    pub fn clear(&mut self, slot: &mut Option<TimerKey>) {
        if let Some(key) = slot.take() {
            self.pending.remove(&key);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|(key, _)| key.at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.pending.first_entry().filter(|entry| entry.key().at <= now).map(|entry| entry.remove())
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }
}
