//! Taking a call back from a child, and the two things that can follow: the child goes on with it, or goes deaf.

use super::errands::Errand;
use super::link::{Link, Phase};
use crate::base::timers::TimerKey;
use crate::engine::calls::Owner;
use crate::engine::era::Era;
use crate::engine::timer::Timer;
use crate::engine::{Engine, LinkId};
use std::time::{Duration, Instant};

/// A cancelled call may still ask or log for this long, unless the child answers it sooner.
const GHOST_LIFE: Duration = Duration::from_secs(2);
/// The ping after a cancellation. A child that works on one thing at a time may need a while to get to it.
const PING_PATIENCE: Duration = Duration::from_secs(10);
/// Once the child has answered the cancelled call, it has nothing else to do.
const PING_PATIENCE_WHEN_FREE: Duration = Duration::from_secs(2);
/// Attribution looks at every ghost. When this many clients have just cancelled, older ones add nothing.
const MOST_GHOSTS: usize = 256;

/// A cancelled call that still counts as in flight.
pub(crate) struct Ghost {
    pub owner: Owner,
    number: u64,
    until: Instant,
}

/// Some legacy SDKs stop reading after a cancellation. Calls wait in the queue until the child shows that it has not.
#[derive(Default)]
pub(super) struct Doubt {
    cancelled: Option<u64>,
    pub timer: Option<TimerKey>,
}

impl Link {
    pub fn may_be_deaf(&self) -> bool {
        self.doubt.cancelled.is_some()
    }
}

impl Engine {
    pub(in crate::engine) fn withdraw(&mut self, id: LinkId, number: u64, owner: Owner) {
        let is_stopping = self.is_stopping();
        let Some(link) = self.links.get_mut(id) else { return };
        if link.calls.remove(&number).is_none() {
            return;
        }
        if link.ghosts.len() == MOST_GHOSTS {
            link.ghosts.pop_front();
        }
        link.ghosts.push_back(Ghost { owner, number, until: self.now + GHOST_LIFE });
        self.timers.set_by(&mut link.ghost_timer, self.now + GHOST_LIFE, Timer::Ghost(id));
        let is_idle = link.phase == Phase::Ready && link.calls.is_empty() && !link.may_be_deaf() && !is_stopping;
        let is_doubted = is_idle && link.era() == Some(Era::Legacy);
        if is_doubted {
            link.doubt.cancelled = Some(number);
            self.timers.set(&mut link.doubt.timer, self.now + PING_PATIENCE, Timer::Deaf(id));
        }
        self.send_cancellation(id, number);
        if is_doubted {
            self.send_errand(id, Errand::Aside, "ping", |_| {});
        }
        self.link_has_room(id);
    }

    pub(super) fn send_cancellation(&mut self, id: LinkId, number: u64) {
        self.draft.request(None, "notifications/cancelled").key("requestId").number(number).raw("}}");
        self.send_to_child(id);
    }

    /// The child has sent a message: a reply to `answered`, if it is one.
    #[inline]
    pub(super) fn note_life(&mut self, id: LinkId, answered: Option<u64>) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.may_be_deaf() || !link.ghosts.is_empty()) else {
            return;
        };
        link.ghosts.retain(|ghost| Some(ghost.number) != answered);
        match (link.doubt.cancelled, answered) {
            (Some(cancelled), Some(answered)) if answered <= cancelled => {
                self.timers.set_by(&mut link.doubt.timer, self.now + PING_PATIENCE_WHEN_FREE, Timer::Deaf(id));
            }
            _ => {
                link.doubt.cancelled = None;
                self.timers.clear(&mut link.doubt.timer);
            }
        }
        self.link_has_room(id);
    }

    pub(in crate::engine) fn deaf_timeout(&mut self, id: LinkId) {
        self.lose_link(id, "stopped answering after a cancellation");
    }

    pub(in crate::engine) fn ghost_timeout(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.ghost_timer = None;
        link.ghosts.retain(|ghost| ghost.until > self.now);
        if let Some(ghost) = link.ghosts.front() {
            self.timers.set(&mut link.ghost_timer, ghost.until, Timer::Ghost(id));
        }
        self.link_has_room(id);
    }
}
