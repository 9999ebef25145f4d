//! The table of calls.
//!
//! A call is not an HTTP exchange: its client may leave while it runs on, or come back on another connection. So it has
//! a sink that can change, and it ends in one place, `finish`, once.

mod dispatch;
mod greeting;
mod lists;
mod park;
pub(super) mod questions;
pub(super) mod queue;
mod relay;
mod rounds;
pub(super) mod route;
pub(super) mod subscriptions;
pub(super) mod tasks;

use super::era::Era;
use super::fault::Fault;
use super::front::http::Serving;
use super::front::intake::Origin;
use super::front::session::Transport;
use super::front::sink::Sink;
use super::method::Method;
use super::seam::Action;
use super::timer::Timer;
use super::{CallId, Engine, InstanceId, LinkId, ServerId, SessionId};
use crate::base::timers::TimerKey;
use crate::wire::keys::Key;
use crate::wire::message::{LARGE_BYTES, Message};
use std::sync::Arc;
use std::time::Instant;

/// Which servers a client has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    One(ServerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Being routed, or in `Engine::waiting` until it can be.
    Routing,
    /// In its instance's queue. No server has seen it.
    Queued,
    Sent {
        link: LinkId,
        id: u64,
    },
    /// With a native handler.
    Invoked,
    /// Its server has replied: with the end, or with questions that the client is being asked.
    Replied,
    /// A `subscriptions/listen` that is open.
    Listening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    /// The server's own error.
    Error,
    Cancelled,
    /// An error of ours, by its reason.
    Failed(&'static str),
}

/// Who a call belongs to, for questions and logs that name no call. A stateless request is its own owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Session(SessionId),
    Request(u64),
}

pub(crate) struct Call {
    pub request: Box<Message>,
    pub method: Method,
    /// The client's.
    pub era: Era,
    pub sink: Sink,
    pub session: Option<SessionId>,
    pub scope: Scope,
    lane: u64,
    pub serial: u64,
    pub started: Instant,
    pub stage: Stage,
    pub server: Option<ServerId>,
    /// Set once the call is handed to a server.
    pub instance: Option<InstanceId>,
    /// The server's own name for the tool or prompt, or the resource's URI.
    pub name: Option<Arc<str>>,
    last_progress: Instant,
    timer: Option<TimerKey>,
    /// Only for a call whose server has asked something.
    bridge: Option<Box<Bridge>>,
}

/// The state of a call whose questions cross from one era to the other.
#[derive(Default)]
struct Bridge {
    park: park::Park,
    round: rounds::Round,
}

impl Call {
    pub fn owner(&self) -> Owner {
        self.session.map_or(Owner::Request(self.serial), Owner::Session)
    }

    pub fn is_handshake(&self) -> bool {
        matches!(self.method, Method::Initialize | Method::Discover)
    }

    fn bridge(&mut self) -> &mut Bridge {
        self.bridge.get_or_insert_default()
    }
}

impl Engine {
    pub(in crate::engine) fn begin_call(&mut self, origin: Origin, request: Box<Message>, method: Method, era: Era) {
        if let Some(parked) = self.parked_call_for(&request) {
            return self.resume_parked(parked, origin, request, method);
        }
        if let Err(fault) = self.admit(origin, &request, method) {
            self.refuse(origin.sink, request.id(), &fault);
            return self.recycle(request);
        }
        self.stats.input_bytes += request.len();
        let serial = self.next_serial();
        let id = self.calls.insert(Call {
            request,
            method,
            era,
            sink: Sink::None,
            session: origin.session,
            scope: origin.scope,
            lane: origin.lane,
            serial,
            started: self.now,
            stage: Stage::Routing,
            server: self.sole_server(origin.scope),
            instance: None,
            name: None,
            last_progress: self.now,
            timer: None,
            bridge: None,
        });
        self.connect_sink(id, origin.sink);
        if let Some(session) = origin.session.and_then(|session| self.sessions.get_mut(session)) {
            session.calls.push(id);
        }
        self.route(id);
    }

    fn admit(&self, origin: Origin, request: &Message, method: Method) -> Result<(), Fault> {
        let limits = &self.settings.limits;
        let own_calls = origin.session.and_then(|id| self.sessions.get(id)).map_or(0, |session| session.calls.len());
        let exceeded = match () {
            () if self.is_stopping() => return Err(self.shutting_down(self.sole_server(origin.scope))),
            () if method == Method::Ping => return Ok(()),
            () if self.calls.len() >= limits.calls => "maxCalls",
            () if own_calls >= limits.calls_per_client => "maxCallsPerClient",
            // Small requests are bounded by their number, so that someone else's uploads cannot shut them out.
            () if request.len() < LARGE_BYTES => return Ok(()),
            () if self.stats.input_bytes + request.len() > limits.total_input_bytes => "maxTotalInputBytes",
            () => return Ok(()),
        };
        Err(Fault::busy(format!("too many calls are in flight: see the {exceeded} setting")))
    }

    fn connect_sink(&mut self, id: CallId, sink: Sink) {
        if let Some(call) = self.calls.get_mut(id) {
            call.sink = sink;
        }
        if let Sink::Exchange(peer) = sink
            && let Some(exchange) = self.exchange(peer)
        {
            exchange.serving = Serving::Call(id);
        }
    }

    /// Sends the draft as the reply to the call's current request.
    fn reply(&mut self, id: CallId, status: u16) {
        let Some(sink) = self.calls.get_mut(id).map(|call| std::mem::replace(&mut call.sink, Sink::None)) else {
            return;
        };
        self.drop_held(sink, id);
        self.send_reply(sink, status);
    }

    /// Ends the call with the draft.
    fn answer(&mut self, id: CallId, status: u16, outcome: Outcome) {
        self.reply(id, status);
        self.finish(id, outcome);
    }

    pub(in crate::engine) fn fail(&mut self, id: CallId, fault: Fault) {
        let Some(call) = self.calls.get(id) else { return };
        let (server, name) = (call.server, self.server_name(call.server).to_owned());
        fault.write(&mut self.draft, call.request.id(), &name);
        self.remember_failure(server, &fault);
        self.answer(id, fault.status, Outcome::Failed(fault.reason));
    }

    /// Fails a call because of its server. `cause` goes on from the server's name.
    pub(in crate::engine) fn fail_by_server(&mut self, id: CallId, reason: &'static str, cause: &str) {
        let server = self.calls.get(id).and_then(|call| call.server);
        self.fail(id, Fault::of_server(self.server_name(server), reason, cause));
    }

    pub(in crate::engine) fn cancel(&mut self, id: CallId) {
        let Some(call) = self.calls.get(id) else { return };
        let (sink, name) = (call.sink, self.server_name(call.server).to_owned());
        Fault::of_server(&name, "cancelled", "was told to cancel the call").write(
            &mut self.draft,
            call.request.id(),
            &name,
        );
        self.drop_held(sink, id);
        self.send_no_reply(sink);
        self.finish(id, Outcome::Cancelled);
    }

    /// The HTTP connection of this call is gone. Only in the modern era does that cancel it.
    pub(in crate::engine) fn client_left(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(id) else { return };
        call.sink = Sink::None;
        if let Some(session) = call.session.and_then(|session| self.sessions.get_mut(session)) {
            session.last_active = self.now;
        }
        if call.era == Era::Modern {
            self.cancel(id);
        }
    }

    /// The one place where a call ends. A server that is still working on it is told to stop.
    fn finish(&mut self, id: CallId, outcome: Outcome) {
        let Some(mut call) = self.calls.remove(id) else { return };
        self.timers.clear(&mut call.timer);
        self.stats.input_bytes -= call.request.len();
        if let Some(bridge) = call.bridge.take() {
            self.drop_park(bridge.park);
            self.end_questions_of(id, outcome);
        }
        match call.stage {
            Stage::Routing => self.stop_waiting(id),
            Stage::Queued => {
                if let Some(instance) = call.instance.and_then(|instance| self.instances.get_mut(instance)) {
                    instance.queue.remove(call.lane, id);
                }
            }
            Stage::Sent { link, id } => self.withdraw(link, id, call.owner()),
            Stage::Invoked => self.actions.push_back(Action::Cancel(id)),
            Stage::Replied => {}
            Stage::Listening => self.drop_listener(id),
        }
        if call.method == Method::Subscribe && outcome != Outcome::Ok {
            self.undo_subscribe(&call);
        }
        if let Some(instance) = call.instance.and_then(|instance| self.instances.get_mut(instance)) {
            instance.last_used = self.now;
            instance.catalog.note_use();
        }
        self.leave_session(id, &call, outcome);
        self.count_call(&call, outcome);
        self.recycle(call.request);
        self.progress_drain();
    }

    fn leave_session(&mut self, id: CallId, call: &Call, outcome: Outcome) {
        let Some((own, session)) = call.session.and_then(|own| Some((own, self.sessions.get_mut(own)?))) else {
            return;
        };
        if let Some(at) = session.calls.iter().position(|other| *other == id) {
            session.calls.swap_remove(at);
        }
        session.last_active = self.now;
        match (session.transport, session.stream) {
            (Transport::Lines, Some(stream)) => self.resume(stream),
            (Transport::Streamable { .. }, _) if call.is_handshake() && matches!(outcome, Outcome::Failed(_)) => {
                self.end_session(own);
            }
            _ => {}
        }
    }

    /// Sets the deadline of a call that is for a server, and not one that is answered from the catalog.
    fn watch_call(&mut self, id: CallId) {
        let is_for_server = |call: &&mut Call| call.instance.is_some() || call.method.subject().is_some();
        if let Some(call) = self.calls.get_mut(id).filter(is_for_server)
            && let Some(limit) = call.server.and_then(|server| self.servers.get(server)?.spec.call_timeout)
        {
            self.timers.set(&mut call.timer, call.last_progress + limit, Timer::Call(id));
        }
    }

    pub(in crate::engine) fn call_timeout(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(id) else { return };
        let Some(limit) = call.server.and_then(|server| self.servers.get(server)?.spec.call_timeout) else { return };
        // While the client is being asked, the server is not the one that is slow.
        if call.bridge.is_some() && self.questions.any_about(id) {
            call.last_progress = self.now;
        }
        if call.last_progress + limit > self.now {
            return self.timers.set(&mut call.timer, call.last_progress + limit, Timer::Call(id));
        }
        let unknown = if matches!(call.stage, Stage::Routing | Stage::Queued) {
            "it never got the call"
        } else {
            "the outcome is unknown"
        };
        self.fail_by_server(id, "timeout", &format!("did not answer within {limit:?} (callTimeoutSeconds); {unknown}"));
    }

    /// Begins the reply to a call that is answered here, leaving its result open.
    fn begin_result(&mut self, id: CallId) {
        let Some(call) = self.calls.get(id) else { return };
        self.draft.response(call.request.get(Key::Id)).key("result").raw("{");
        if call.era == Era::Modern {
            self.draft.raw(r#""resultType":"complete""#);
        }
    }

    fn answer_result(&mut self, id: CallId) {
        self.draft.raw("}}");
        self.answer(id, 200, Outcome::Ok);
    }

    fn answer_empty(&mut self, id: CallId) {
        self.begin_result(id);
        self.answer_result(id);
    }
}
