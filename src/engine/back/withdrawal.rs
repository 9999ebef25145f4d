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

/// Some legacy SDKs stop reading after a cancellation. New calls wait in the queue until the child has answered a ping,
/// so that a restart can serve them. A child is not restarted while it has other calls, since it may just be busy.
#[derive(Default)]
pub(super) struct Doubt {
    ping: Option<u64>,
    /// It has answered a cancelled call, and so is not at work on that.
    is_free: bool,
    pub timer: Option<TimerKey>,
}

impl Link {
    pub fn may_be_deaf(&self) -> bool {
        self.doubt.ping.is_some()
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
        let is_doubted = link.phase == Phase::Ready && link.era() == Some(Era::Legacy) && !is_stopping;
        self.send_cancellation(id, number);
        if is_doubted {
            self.send_errand(id, Errand::Aside, "ping", |_| {});
            self.links
                .get_mut(id)
                .into_iter()
                .for_each(|link| (link.doubt.ping, link.doubt.is_free) = (Some(self.serial), false));
        }
        self.link_has_room(id);
    }

    pub(super) fn send_cancellation(&mut self, id: LinkId, number: u64) {
        self.draft.request(None, "notifications/cancelled").key("requestId").number(number).raw("}}");
        self.send_to_child(id);
    }

    /// The child has answered the request of this number.
    #[inline]
    pub(super) fn note_reply(&mut self, id: LinkId, number: u64) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.may_be_deaf() || !link.ghosts.is_empty()) else {
            return;
        };
        let ghosts = link.ghosts.len();
        link.ghosts.retain(|ghost| ghost.number != number);
        link.doubt.is_free |= link.ghosts.len() < ghosts;
        if link.doubt.ping.take_if(|ping| number >= *ping).is_some() {
            self.timers.clear(&mut link.doubt.timer);
        }
        self.link_has_room(id);
    }

    /// Starts the clock on a ping, once no call can be what holds it up.
    #[inline]
    pub(super) fn watch_doubt(&mut self, id: LinkId) {
        if let Some(link) =
            self.links.get_mut(id).filter(|link| link.may_be_deaf() && link.calls.is_empty() && link.is_open())
        {
            let patience = if link.doubt.is_free { PING_PATIENCE_WHEN_FREE } else { PING_PATIENCE };
            self.timers.set_by(&mut link.doubt.timer, self.now + patience, Timer::Deaf(id));
        }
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
