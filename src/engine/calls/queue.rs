//! Calls that wait for room at a server, served in turn by client so that one client's flood delays only itself.

use crate::engine::CallId;
use std::collections::{HashMap, VecDeque};

#[derive(Default)]
pub(crate) struct FairQueue {
    /// No lane is empty.
    lanes: HashMap<u64, VecDeque<CallId>>,
    turns: VecDeque<u64>,
}

impl FairQueue {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn push(&mut self, lane: u64, call: CallId) {
        let calls = self.lanes.entry(lane).or_default();
        if calls.is_empty() {
            self.turns.push_back(lane);
        }
        calls.push_back(call);
    }

    pub fn peek(&self) -> Option<CallId> {
        self.lanes.get(self.turns.front()?)?.front().copied()
    }

    pub fn pop(&mut self) -> Option<CallId> {
        let lane = self.turns.pop_front()?;
        let mut calls = self.lanes.remove(&lane)?;
        let call = calls.pop_front();
        if !calls.is_empty() {
            self.lanes.insert(lane, calls);
            self.turns.push_back(lane);
        }
        call
    }

    pub fn remove(&mut self, lane: u64, call: CallId) {
        let Some(calls) = self.lanes.get_mut(&lane) else { return };
        if let Some(at) = calls.iter().position(|queued| *queued == call) {
            calls.remove(at);
        }
        if calls.is_empty() {
            self.lanes.remove(&lane);
            if let Some(at) = self.turns.iter().position(|turn| *turn == lane) {
                self.turns.remove(at);
            }
        }
    }
}
