//! Stopping, which only moves forward: running, draining (optional), closing, reaping, finished.

use super::calls::Stage;
use super::fault::Fault;
use super::report::StopReport;
use super::seam::{Action, StopReason};
use super::timer::Timer;
use super::{CallId, Chore, Engine, ServerId};
use crate::base::limits::LONGEST_WAIT;
use crate::base::timers::TimerKey;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// New calls are refused and nothing is started; calls in flight may finish.
    Draining,
    /// Every call is answered, and the driver is closing the connections.
    Closing,
    /// Only children are left.
    Reaping,
    Finished,
}

pub(super) struct Stop {
    phase: Phase,
    hurried: bool,
    drain_timer: Option<TimerKey>,
    report: StopReport,
}

impl Engine {
    /// Begins the stop; the first reason stands, unless `FatalError` follows. With `drain`, calls in flight get that long to finish. A later call
    /// without `drain` ends a drain. `StdinEof` and `StdoutClosed` are raised by the engine itself.
    pub fn stop(&mut self, reason: StopReason, drain: Option<Duration>) {
        if self.stop.is_none() {
            log::debug!("stopping: {}", reason.as_str());
            let report = StopReport { reason, uptime: Duration::ZERO, connections: 0, calls_failed: 0, fates: vec![] };
            self.stop = Some(Stop { phase: Phase::Draining, hurried: false, drain_timer: None, report });
            self.stats.failed_before_stop = self.stats.totals.calls_failed;
            self.halt_supervision();
        }
        // A drain that ends in a failure was no orderly stop.
        if let Some(stop) = self.stop.as_mut().filter(|_| reason == StopReason::FatalError) {
            stop.report.reason = reason;
        }
        let (Some(drain), Some(stop)) = (drain, &mut self.stop) else { return self.close() };
        if stop.phase == Phase::Draining {
            self.timers.set_by(&mut stop.drain_timer, self.now + drain.min(LONGEST_WAIT), Timer::Drain);
            self.schedule(Chore::Reroute);
            self.schedule(Chore::CheckDrain);
        }
    }

    /// After `stop`: ends any drain and skips to SIGKILL.
    pub fn hurry(&mut self) {
        let Some(stop) = &mut self.stop else { return };
        stop.hurried = true;
        let is_reaping = stop.phase == Phase::Reaping;
        self.close();
        if is_reaping {
            self.end_children();
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.phase == Phase::Draining)
    }

    pub(super) fn stop_reason(&self) -> Option<StopReason> {
        self.stop.as_ref().map(|stop| stop.report.reason)
    }

    pub(super) fn shutting_down(&self, server: Option<ServerId>) -> Fault {
        let reason = self.stop_reason().map_or("", StopReason::as_str);
        let cause = format!("cannot answer: {} is shutting down ({reason})", self.settings.name);
        Fault::of_server(self.server_name(server), "shutting-down", cause)
    }

    pub(super) fn check_drain(&mut self) {
        if !self.is_draining() {
            return;
        }
        if self.calls.len() == self.listeners.len() {
            self.listeners.clone().into_iter().for_each(|listener| self.end_listen(listener));
            if self.stats.output_bytes == 0 {
                return self.close();
            }
        }
        for link in self.links.select(|link| link.is_open() && link.calls.is_empty()) {
            let instance = self.links.get(link).map(|link| link.instance);
            if !self.calls.iter().any(|(_, call)| instance.is_some_and(|instance| self.may_need(call, instance))) {
                self.close_link(link);
            }
        }
    }

    /// The engine's half of the one-iteration close.
    pub(super) fn close(&mut self) {
        let Some(stop) = self.stop.as_mut().filter(|stop| stop.phase == Phase::Draining) else { return };
        stop.phase = Phase::Closing;
        stop.report.connections = self.stats.http_connections + self.stats.line_clients;
        self.timers.clear(&mut stop.drain_timer);
        self.calls.select(|_| true).into_iter().for_each(|call| self.end_for_stop(call));
        for session in self.sessions.select(|session| session.stream.is_some()) {
            self.end_session_stream(session);
        }
        self.actions.push_back(Action::CloseAll);
    }

    fn end_for_stop(&mut self, id: CallId) {
        match self.calls.get(id) {
            Some(call) if call.stage == Stage::Listening => self.end_listen(id),
            Some(call) => self.fail(id, self.shutting_down(call.server)),
            None => {}
        }
    }

    /// The driver has performed `Action::CloseAll`. It need not call `handle_closed` for the clients that it closed.
    pub fn handle_all_closed(&mut self) {
        let Some(stop) = self.stop.as_mut().filter(|stop| stop.phase == Phase::Closing) else { return };
        stop.phase = Phase::Reaping;
        self.end_children();
        self.peers.select(|peer| peer.is_client()).into_iter().for_each(|peer| self.handle_closed(peer));
        self.sessions.select(|_| true).into_iter().for_each(|session| self.end_session(session));
        self.instances.select(|_| true).into_iter().for_each(|instance| self.remove_instance(instance));
        self.timers.clear(&mut self.pool_timer);
        self.timers.clear(&mut self.waiting_timer);
        self.check_finished();
    }

    fn end_children(&mut self) {
        let hurried = self.stop.as_ref().is_some_and(|stop| stop.hurried);
        for link in self.links.select(|_| true) {
            self.close_link(link);
            if hurried {
                self.kill_link(link);
            }
        }
    }

    pub(super) fn record_fate(&mut self, server: &str, fate: String) {
        if let Some(stop) = &mut self.stop {
            stop.report.fates.push((server.into(), fate));
        }
    }

    pub(super) fn check_finished(&mut self) {
        if let Some(stop) = self.stop.as_mut().filter(|stop| stop.phase == Phase::Reaping && self.links.is_empty()) {
            stop.phase = Phase::Finished;
            self.actions.push_back(Action::Finished);
        }
    }

    /// `Some` from the moment a stop begins; complete after `Action::Finished`.
    pub fn stop_report(&self) -> Option<StopReport> {
        let calls_failed = self.stats.totals.calls_failed - self.stats.failed_before_stop;
        self.stop.as_ref().map(|stop| StopReport {
            uptime: self.now - self.started,
            calls_failed,
            ..stop.report.clone()
        })
    }
}
