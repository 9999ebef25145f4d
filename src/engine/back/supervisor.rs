//! Keeps an instance running: the only file that changes its `State`.
//!
//! There is one attempt at a time. A process is replaced only when the last one's whole tree is gone, since it may hold
//! a lock or a port, unless that one is still finishing calls. Once a stop has begun, nothing starts.

use super::catalog::Catalog;
use crate::engine::fault::{Fault, quoted};
use crate::engine::seam::Notice;
use crate::engine::timer::Timer;
use crate::engine::{Chore, Engine, InstanceId, LinkId, ServerId};
use std::time::{Duration, Instant};

/// The wait after a first failure. It doubles up to `LONGEST_BACK_OFF`.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// Calls wait out a back-off up to this long, for a server that was just working. Otherwise they fail at once.
const BRIEF_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// No process, until one is needed.
    Idle,
    /// Starts as soon as the last process's tree is gone.
    AwaitingExit,
    Starting,
    Ready,
    BackingOff {
        until: Instant,
        is_brief: bool,
    },
    /// By its owner or by a stop.
    Stopped,
}

/// How far a process got before it was lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    /// It may have died of being asked for its era, which is no fault of its own.
    Probed,
    NeverReady,
    /// Ready, but soon lost, and without having answered a call.
    Short,
    Useful,
}

impl Engine {
    /// Starts an instance that is idle.
    pub(in crate::engine) fn wake(&mut self, id: InstanceId) {
        if self.instances.get(id).is_some_and(|instance| instance.state == State::Idle) {
            self.start(id);
        }
    }

    /// Makes sure that a call queued now will be served, or says why it would not.
    #[inline]
    pub(in crate::engine) fn demand(&mut self, id: InstanceId, server: Option<ServerId>) -> Result<(), Fault> {
        match self.instances.get(id).map(|instance| instance.state) {
            Some(State::Ready | State::Starting | State::AwaitingExit | State::BackingOff { is_brief: true, .. }) => {
                Ok(())
            }
            _ if self.is_stopping() => Err(self.shutting_down(server)),
            Some(State::Idle) => {
                self.start(id);
                Ok(())
            }
            Some(State::BackingOff { is_brief: false, .. } | State::Stopped) => self.check_not_failing(id),
            None => Err(Fault::of_server(self.server_name(server), "server-unavailable", "is no longer configured")),
        }
    }

    /// Gives the error for an instance that is known not to work.
    pub(in crate::engine) fn check_not_failing(&self, id: InstanceId) -> Result<(), Fault> {
        let Some(instance) = self.instances.get(id) else { return Ok(()) };
        let cause = match (instance.state, &instance.cause) {
            (State::Stopped | State::Idle, None) if self.is_stopping() => {
                return Err(self.shutting_down(Some(instance.server)));
            }
            (State::Stopped, _) if !self.is_stopping() => "was stopped by its owner",
            (_, Some(cause)) => cause,
            (_, None) => return Ok(()),
        };
        Err(Fault::of_server(
            self.server_name(Some(instance.server)),
            "server-unavailable",
            format!("is unavailable: it {cause}"),
        ))
    }

    fn start(&mut self, id: InstanceId) {
        let is_stopping = self.is_stopping();
        let is_in_the_way = self.links.iter().any(|(_, link)| link.instance == id && link.blocks_successor());
        let Some(instance) = self.instances.get_mut(id) else { return };
        self.timers.clear(&mut instance.timer);
        instance.started = self.now;
        instance.state = match (is_stopping, is_in_the_way) {
            (true, _) => State::Stopped,
            (false, true) => State::AwaitingExit,
            (false, false) => State::Starting,
        };
        match instance.state {
            State::Starting => self.spawn_link(id),
            State::Stopped => self.give_up(id),
            _ => {}
        }
    }

    /// The start time-out counts from here: a stdio client's server may wait long for that client's first word.
    pub(super) fn handshake_begun(&mut self, id: InstanceId, limit: Option<Duration>) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        instance.started = self.now;
        if let Some(limit) = limit {
            self.timers.set(&mut instance.timer, self.now + limit, Timer::Supervisor(id));
        }
    }

    pub(super) fn became_ready(&mut self, id: InstanceId) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        self.timers.clear(&mut instance.timer);
        (instance.state, instance.cause, instance.last_used) = (State::Ready, None, self.now);
        self.sync_subscriptions(id);
        self.fetch_all(id);
        self.watch_use(id);
        self.schedule(Chore::Pump(id));
        self.wake_waiting();
    }

    /// The instance's current process has gone by itself. `cause` goes on from the server's name.
    pub(super) fn process_lost(&mut self, id: InstanceId, cause: &str, life: Life) {
        self.detach_link(id);
        let is_stopping = self.is_stopping();
        let Some(instance) = self.instances.get_mut(id) else { return };
        let Some(server) = self.servers.get_mut(instance.server) else { return };
        if life == Life::Probed && !is_stopping {
            log::debug!(
                "server {} {cause} when asked for its era, and is started again as legacy",
                quoted(&server.spec.name)
            );
            server.skips_probe = true;
            return self.start(id);
        }
        instance.failures = if life == Life::Useful { 0 } else { instance.failures.saturating_add(1) };
        let pause = match instance.failures {
            0 => Duration::ZERO,
            failures => FIRST_BACK_OFF.saturating_mul(1 << (failures - 1).min(16)).min(LONGEST_BACK_OFF),
        };
        let is_brief = life != Life::NeverReady && pause <= BRIEF_BACK_OFF;
        let is_news = instance.cause.replace(cause.into()).is_none_or(|earlier| earlier != cause);
        let level = if is_news { log::Level::Warn } else { log::Level::Debug };
        let next = match pause {
            _ if is_stopping => String::new(),
            Duration::ZERO => "; starting it again".into(),
            _ => format!("; starting it again in {pause:?}"),
        };
        let failure = is_news.then(|| (instance.server, Fault::of_server(&server.spec.name, "server-exited", cause)));
        log::log!(level, "server {} {cause}{next}{}", quoted(&server.spec.name), server.stderr.last_words());
        let notice = Notice::ServerDown { server: server.spec.name.clone(), cause: cause.into() };
        (instance.has_settled_once, instance.was_missed) = (true, true);
        instance.state =
            if is_stopping { State::Stopped } else { State::BackingOff { until: self.now + pause, is_brief } };
        if !is_stopping {
            self.timers.set(&mut instance.timer, self.now + pause, Timer::Supervisor(id));
        }
        self.notify_host(notice);
        failure.into_iter().for_each(|(server, fault)| self.remember_failure(Some(server), &fault));
        if is_stopping || !is_brief {
            self.give_up(id);
        }
        self.wake_waiting();
    }

    /// Fails the calls that were waiting for a process that is not coming.
    fn give_up(&mut self, id: InstanceId) {
        if let Err(fault) = self.check_not_failing(id) {
            while let Some(call) = self.instances.get_mut(id).and_then(|instance| instance.queue.pop()) {
                self.fail(call, fault.clone());
            }
        }
        self.wake_waiting();
    }

    pub(super) fn fail_queued(&mut self, id: InstanceId, reason: &'static str, cause: &str) {
        while let Some(call) = self.instances.get_mut(id).and_then(|instance| instance.queue.pop()) {
            self.fail_by_server(call, reason, cause);
        }
    }

    pub(in crate::engine) fn supervisor_timeout(&mut self, id: InstanceId) {
        let Some(instance) = self.instances.get(id) else { return };
        let Some(server) = self.servers.get_mut(instance.server) else { return };
        match (instance.state, instance.link) {
            (State::BackingOff { .. }, _) => {
                server.restarts += 1;
                self.start(id);
            }
            (State::Starting, Some(link)) => {
                let limit = server.spec.start_timeout.unwrap_or_default();
                // The probe may be what it hangs on.
                server.skips_probe = true;
                self.lose_link(link, &format!("did not answer the handshake within {limit:?} (startTimeoutSeconds)"));
            }
            (State::Starting | State::Idle | State::AwaitingExit | State::Ready | State::Stopped, _) => {}
        }
    }

    /// A tree of this instance is gone.
    pub(super) fn process_gone(&mut self, id: InstanceId) {
        if self.instances.get(id).is_some_and(|instance| instance.state == State::AwaitingExit) {
            self.start(id);
        }
    }

    /// Leaves the instance idle, and gives its process to the caller to end.
    pub(super) fn detach_link(&mut self, id: InstanceId) -> Option<LinkId> {
        let instance = self.instances.get_mut(id)?;
        self.timers.clear(&mut instance.timer);
        self.timers.clear(&mut instance.refetch_timer);
        instance.state = State::Idle;
        self.tasks.forget_instance(id);
        instance.link.take()
    }

    pub(super) fn put_to_sleep(&mut self, id: InstanceId) {
        self.detach_link(id).into_iter().for_each(|link| self.retire_link(link));
    }

    /// Its definition or its client has changed: the old process finishes its calls, and new ones go to a new process.
    pub(super) fn renew_instance(&mut self, id: InstanceId) {
        let Some(instance) = self.instances.get(id).filter(|instance| instance.state != State::Stopped) else { return };
        let was_idle = instance.state == State::Idle;
        self.put_to_sleep(id);
        let Some(instance) = self.instances.get_mut(id) else { return };
        let Some(server) = self.servers.get(instance.server) else { return };
        (instance.failures, instance.cause) = (0, None);
        if was_idle {
            instance.catalog =
                server.saved_catalog.as_ref().and_then(|saved| Catalog::load(saved, server)).unwrap_or_default();
            instance.was_missed = true;
        }
        if !was_idle || !server.spec.lazy {
            self.start(id);
        }
    }

    /// Someone new wants this server, so a back-off is cut short.
    pub(in crate::engine) fn retry_now(&mut self, server: ServerId) {
        for id in self.instances.select(|it| it.server == server && matches!(it.state, State::BackingOff { .. })) {
            self.renew_instance(id);
        }
    }

    /// A stop has begun.
    pub(in crate::engine) fn halt_supervision(&mut self) {
        for id in self.instances.select(|it| matches!(it.state, State::AwaitingExit | State::BackingOff { .. })) {
            self.start(id);
        }
    }

    /// False if there is no such server. Its calls in flight fail.
    pub fn restart_server(&mut self, name: &str) -> bool {
        self.command_server(name, false)
    }

    pub fn stop_server(&mut self, name: &str) -> bool {
        self.command_server(name, true)
    }

    fn command_server(&mut self, name: &str, stays_down: bool) -> bool {
        let Some((id, server)) = self.find_server(name).and_then(|id| Some((id, self.servers.get_mut(id)?))) else {
            return false;
        };
        let cause = if stays_down { "was stopped by its owner" } else { "was restarted by its owner" };
        log::info!("server {} {cause}", quoted(name));
        server.stopped = stays_down;
        server.restarts += u64::from(!stays_down);
        let instances = server.instances.clone();
        for link in self.links.select(|link| link.server == id) {
            self.fail_calls(link, "server-exited", &format!("{cause} during the call; the outcome is unknown"));
            self.close_link(link);
        }
        for id in instances {
            self.detach_link(id);
            let Some(instance) = self.instances.get_mut(id) else { continue };
            (instance.failures, instance.cause) = (0, None);
            if stays_down {
                instance.state = State::Stopped;
                self.give_up(id);
            } else {
                self.start(id);
            }
        }
        true
    }
}
