//! What happens to a client's message first, on any transport: its era is decided and its form is checked.

use super::headers;
use super::sink::Sink;
use crate::base::settings::Protocol;
use crate::engine::calls::Scope;
use crate::engine::era::{self, Era, LogLevel, Profile, Revision};
use crate::engine::fault::Fault;
use crate::engine::method::Method;
use crate::engine::{Engine, SessionId};
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use crate::wire::message::{Kind, Message};
use crate::wire::mirrors::Mirror;

/// Where a message came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub sink: Sink,
    pub session: Option<SessionId>,
    pub scope: Scope,
    /// Whose turn it takes in a server's queue: its session's, or else its connection's.
    pub lane: u64,
}

impl Origin {
    pub fn of_session(session: SessionId, scope: Scope, sink: Sink) -> Self {
        Origin { sink, session: Some(session), scope, lane: session.to_bits() | 1 << 63 }
    }
}

impl Engine {
    pub(in crate::engine) fn take_message(&mut self, mut origin: Origin, message: Box<Message>) {
        match self.screen(&mut origin, &message) {
            Ok(Some((method, era))) => return self.begin_call(origin, message, method, era),
            Ok(None) => {}
            Err(fault) => self.refuse(
                origin.sink,
                message.id().filter(|_| !message.has(Key::Result) && !message.has(Key::Error)),
                &fault,
            ),
        }
        self.recycle(message);
    }

    /// Deals with all but requests, for which it gives the method and the era.
    fn screen(&mut self, origin: &mut Origin, message: &Message) -> Result<Option<(Method, Era)>, Fault> {
        let in_batch = matches!(origin.sink, Sink::Batch(_));
        if message.object(Key::Root).is_array() && !in_batch {
            return self.take_batch(*origin, message).map(|()| None);
        }
        let kind = message.kind().map_err(Fault::invalid_request)?;
        let name = message.get(Key::Method).and_then(Json::as_bytes).unwrap_or_default();
        let method = (kind == Kind::Request).then(|| Method::parse(&name));
        let era = self.era_of(message, method)?;
        if let (Era::Legacy, Sink::Exchange(peer)) = (era, origin.sink) {
            *origin = Origin::of_session(
                self.session_for_post(peer, origin.scope, message, method)?,
                origin.scope,
                origin.sink,
            );
        }
        let Some(method) = method else {
            match (origin.session, kind) {
                (Some(session), Kind::Response) => self.take_answer(session, message),
                (Some(session), _) => self.take_notification(session, &name, message),
                (None, Kind::Response) => return Err(Fault::invalid_request("a stateless client sends no responses")),
                (None, _) => {}
            }
            self.acknowledge(origin.sink);
            return Ok(None);
        };
        if era == Era::Modern {
            check_modern(message, method)?;
        }
        if !method.exists_in(era) {
            return Err(Fault::unknown_method(message.object(Key::Method), era));
        }
        match origin.session {
            _ if in_batch && method == Method::Initialize => {
                return Err(Fault::invalid_request("initialize cannot be in a batch"));
            }
            Some(session) if method == Method::Initialize => {
                self.set_profile(session, Profile::of_handshake(message.object(Key::Params)));
            }
            Some(session) if method != Method::Ping && self.profile(origin.session).is_none() => {
                self.set_profile(session, Profile::of_request(message, era));
            }
            _ => {}
        }
        Ok(Some((method, era)))
    }

    fn era_of(&self, message: &Message, method: Option<Method>) -> Result<Era, Fault> {
        let is_modern = message.has(Key::ProtocolVersion)
            || message.mirrors.get(Mirror::Version) == Some(Revision::MODERN.name().as_bytes());
        match self.settings.protocol {
            Protocol::Legacy => Ok(Era::Legacy),
            _ if is_modern => Ok(Era::Modern),
            Protocol::Auto => Ok(Era::Legacy),
            Protocol::Modern if method == Some(Method::Initialize) => {
                let asked = message.object(Key::Params).get("protocolVersion").filter(|version| version.is_string());
                Err(Fault::unsupported_version(asked.unwrap_or(Json(b"\"\""))))
            }
            Protocol::Modern => Ok(Era::Modern),
        }
    }

    fn take_notification(&mut self, id: SessionId, method: &[u8], message: &Message) {
        let Some(session) = self.sessions.get(id) else { return };
        match method {
            b"notifications/cancelled" => {
                let names = |call: &_| {
                    let own =
                        self.calls.get(*call).filter(|call| call.handle().is_none()).and_then(|call| call.request.id());
                    own.zip(message.get(Key::RequestId)).is_some_and(|(own, named)| own.same_id(named))
                };
                // Some clients use one id for several calls. Cancelling none is better than cancelling the wrong one.
                if let [call] = session.calls.iter().copied().filter(names).collect::<Vec<_>>()[..] {
                    self.cancel(call);
                }
            }
            b"notifications/progress" => self.relay_answer_progress(id, message),
            b"notifications/initialized" => self.learn_roots(id, false),
            b"notifications/roots/list_changed" if session.window.is_some() => self.learn_roots(id, true),
            // A request without its id must not slip past the tool filter.
            _ if !method.starts_with(b"notifications/") => {}
            _ => {
                // Anything else would speak for all clients of a shared server, so it reaches only a client's own.
                let own = session.instances.iter().filter_map(|(_, instance)| self.instances.get(*instance));
                let links: Vec<_> = own.filter(|it| it.clients == [id]).filter_map(|it| self.ready_link(it)).collect();
                for (link, era) in links {
                    if era == Era::Legacy || method != b"notifications/roots/list_changed" {
                        self.draft.clear().raw("{").members(message, Key::Root, Keys::NONE).raw("}");
                        self.send_to_child(link);
                    }
                }
            }
        }
    }
}

/// The order of these checks decides which error a request with several faults gets.
fn check_modern(request: &Message, method: Method) -> Result<(), Fault> {
    let lacks = |key: &str| Fault::invalid_params(format!("params._meta lacks a valid {key:?}")).with_status(400);
    let version =
        request.get(Key::ProtocolVersion).filter(|it| it.is_string()).ok_or_else(|| lacks(era::VERSION_KEY))?;
    request.get(Key::ClientCapabilities).filter(|it| it.is_object()).ok_or_else(|| lacks(era::CAPABILITIES_KEY))?;
    if request.mirrors.over_http {
        headers::check_standard(request, method)?;
    }
    if !version.is(Revision::MODERN.name()) {
        return Err(Fault::unsupported_version(version));
    }
    match request.get(Key::LogLevel).filter(|level| !level.is_null()).map(LogLevel::parse) {
        Some(None) => Err(lacks(era::LOG_LEVEL_KEY)),
        _ => Ok(()),
    }
}
