//! Counting what happens, and reporting it.

use super::back::instance::{Instance, State};
use super::back::roster::Server;
use super::calls::{Call, Outcome};
use super::fault::Fault;
use super::report::*;
use super::seam::{ListKind, Notice};
use super::{Engine, ServerId};
use crate::wire::json::Json;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const RECENT_FAILURES: usize = 32;

#[derive(Default)]
pub(super) struct Stats {
    pub totals: Totals,
    pub failed_before_stop: u64,
    pub http_connections: usize,
    pub line_clients: usize,
    /// Requests being received or served.
    pub input_bytes: usize,
    /// Queued for clients.
    pub output_bytes: usize,
    calls: CallCounts,
    failures: VecDeque<(Instant, FailureReport)>,
}

impl CallCounts {
    fn add(&mut self, outcome: Outcome, duration: Duration, bucket: usize) {
        self.ended += 1;
        self.latency_buckets[bucket] += 1;
        self.latency_sum += duration;
        match outcome {
            Outcome::Ok => {}
            Outcome::Error => self.errors += 1,
            Outcome::Cancelled => self.cancelled += 1,
            Outcome::Failed(_) => self.failed += 1,
        }
    }
}

impl Engine {
    pub(super) fn count_call(&mut self, call: &Call, outcome: Outcome) {
        self.stats.totals.calls_failed += u64::from(matches!(outcome, Outcome::Failed(_)));
        // Handshakes and lists are answered from memory, and would only blur a server's latency.
        let Some(server) = call.server.filter(|_| call.instance.is_some()).and_then(|id| self.servers.get_mut(id))
        else {
            return;
        };
        let duration = self.now - call.started;
        let micros = duration.as_micros() as u64;
        let bucket = LATENCY_BOUNDS_MICROS.iter().take_while(|bound| micros > **bound).count();
        server.calls.add(outcome, duration, bucket);
        self.stats.calls.add(outcome, duration, bucket);
        if self.settings.report_calls {
            let (server, name) = (server.spec.name.clone(), call.name.as_deref().unwrap_or_default().to_owned());
            let outcome = match outcome {
                Outcome::Ok => "ok",
                Outcome::Error => "error",
                Outcome::Cancelled => "cancelled",
                Outcome::Failed(reason) => reason,
            };
            self.notify_host(Notice::CallEnded { server, method: call.method.name(), name, duration, outcome });
        }
    }

    pub(super) fn remember_failure(&mut self, server: Option<ServerId>, fault: &Fault) {
        let (server, message) = (self.server_name(server).to_owned(), fault.message.clone());
        let report = FailureReport { ago: Duration::ZERO, server, reason: fault.reason, message };
        self.stats.failures.truncate(RECENT_FAILURES - 1);
        self.stats.failures.push_front((self.now, report));
    }

    /// Whether no server is on its first attempt to start.
    pub fn is_ready(&self) -> bool {
        !self
            .instances
            .iter()
            .any(|(_, instance)| !instance.has_settled_once && self.state_of(instance) == ServerState::Starting)
    }

    /// Whether there is no server, process or client. Control peers do not count.
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.links.is_empty() && self.stats.http_connections + self.stats.line_clients == 0
    }

    /// The calls of all servers together.
    pub fn call_counts(&self) -> &CallCounts {
        &self.stats.calls
    }

    pub fn snapshot(&self) -> Snapshot {
        let windows = self.servers.select(|server| server.identity.is_some());
        let servers = self.roster.order.iter().chain(&windows).filter_map(|id| Some((*id, self.servers.get(*id)?)));
        let aged = |(at, failure): &(Instant, FailureReport)| FailureReport { ago: self.now - *at, ..failure.clone() };
        Snapshot {
            uptime: self.now - self.started,
            stopping: self.stop_reason(),
            tables: Tables {
                connections: self.stats.http_connections + self.stats.line_clients,
                sessions: self.sessions.len(),
                calls: self.calls.len(),
                parked_calls: self.parked.len(),
                questions: self.questions.len(),
                processes: self.links.len(),
                timers: self.timers.len(),
                input_bytes: self.stats.input_bytes,
                output_bytes: self.stats.output_bytes,
            },
            totals: self.stats.totals.clone(),
            servers: servers.map(|(id, server)| self.report_server(id, server)).collect(),
            recent_failures: self.stats.failures.iter().map(aged).collect(),
        }
    }

    fn state_of(&self, instance: &Instance) -> ServerState {
        match instance.state {
            State::Idle => ServerState::Idle,
            State::Stopped => ServerState::Stopped,
            State::BackingOff { .. } => ServerState::Failed,
            State::Ready if self.has_first_lists(instance) => ServerState::Connected,
            State::AwaitingExit | State::Starting | State::Ready => ServerState::Starting,
        }
    }

    fn report_server(&self, id: ServerId, server: &Server) -> ServerReport {
        let rank = |instance: &&Instance| match self.state_of(instance) {
            ServerState::Connected => 0,
            ServerState::Starting => 1,
            ServerState::Failed => 2,
            ServerState::Stopped | ServerState::Idle => 3,
        };
        let best = server.instances.iter().filter_map(|instance| self.instances.get(*instance)).min_by_key(rank);
        let unused = if server.stopped { ServerState::Stopped } else { ServerState::Idle };
        let entries = best.map_or(&[][..], |instance| instance.catalog.list(ListKind::Tools).entries());
        let merges = server.identity.is_none() && self.roster.sole.is_none();
        let (tools, held_back): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| !merges || entry.flaw.is_none());
        let links = self.links.iter().map(|(_, link)| link).filter(|link| link.server == id && link.exit.is_none());
        let process = |link: &super::Link| {
            let ((pid, root_pid), revision) = (link.pids?, link.revision.map(|revision| revision.name()));
            Some(ProcessReport { pid, root_pid, uptime: self.now - link.spawned, revision })
        };
        ServerReport {
            name: server.spec.name.clone(),
            native: server.is_native,
            sharing: server.spec.sharing,
            state: best.map_or(unused, |instance| self.state_of(instance)),
            cause: best.and_then(|instance| instance.cause.clone()),
            retry_in: best.and_then(|instance| match instance.state {
                State::BackingOff { until, .. } => Some(until - self.now),
                _ => None,
            }),
            processes: links.filter_map(process).collect(),
            tools: (tools.iter())
                .map(|entry| ToolReport {
                    name: entry.merged_name.to_string(),
                    description: Json(&entry.json).text("description").unwrap_or_default().into(),
                })
                .collect(),
            held_back: (held_back.iter())
                .map(|entry| format!("{}: {}", entry.name, entry.flaw.unwrap_or_default()))
                .collect(),
            clients: self.sessions.iter().filter(|(_, session)| self.reaches(session.scope, id)).count(),
            calls_in_flight: self.calls.iter().filter(|(_, call)| call.server == Some(id)).count(),
            calls: server.calls.clone(),
            restarts: server.restarts,
            junk_lines: server.junk_lines,
        }
    }
}
