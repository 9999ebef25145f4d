//! Whose is a child's question or log line? It names no call, and a wrong guess would show one client another's data.

use crate::engine::calls::{Call, Owner};
use crate::engine::front::sink::Sink;
use crate::engine::{CallId, Engine, LinkId, SessionId};
use crate::wire::keys::Key;
use crate::wire::message::Message;

pub(super) enum Attribution {
    Nobody,
    Several,
    /// The one owner: its likeliest call, if it has one in flight, and its session, if it has one.
    One(Option<CallId>, Option<SessionId>),
}

impl Engine {
    /// `could_cause` picks the calls that the message can have come from.
    pub(super) fn attribute(&self, id: LinkId, message: &Message, could_cause: impl Fn(&Call) -> bool) -> Attribution {
        let Some(link) = self.links.get(id) else { return Attribution::Nobody };
        let calls = || {
            link.calls.values().filter_map(|id| Some((*id, self.calls.get(*id)?))).filter(|(_, call)| could_cause(call))
        };
        let likeliest = |(_, call): &(CallId, &Call)| (!call.is_parked(), call.sink != Sink::None, call.serial);
        let task = message.get(Key::RelatedTask).and_then(|task| task.get("taskId")).or(message.get(Key::TaskId));
        if let Some(session) = task.and_then(|task| self.tasks.session_of(&task.as_str()?, link.instance)) {
            let call = calls().filter(|(_, call)| call.session == Some(session)).max_by_key(likeliest);
            return Attribution::One(call.map(|(id, _)| id), Some(session));
        }
        let likeliest = calls().max_by_key(likeliest);
        let sole_client = self.instances.get(link.instance).and_then(|instance| match instance.clients[..] {
            [session] => Some(session),
            _ => None,
        });
        // Where there is a task that we do not know, it is not the sole caller's just for that.
        let (call, owner) = match (likeliest, sole_client) {
            (_, None) if task.is_some() && likeliest.is_none_or(|(_, call)| !call.request.has(Key::Task)) => {
                return Attribution::Nobody;
            }
            (Some((id, call)), _) => (Some((id, call)), call.owner()),
            (None, Some(session)) => (None, Owner::Session(session)),
            (None, None) => return Attribution::Nobody,
        };
        // A parked call asks nothing more until it is answered, as a rule, but it may well log.
        let yields = |other: &Call| message.has(Key::Id) && call.is_some_and(|(_, call)| other.yields_to(call));
        let is_rival = |other: &Call| other.owner() != owner && !yields(other);
        if calls().any(|(_, other)| is_rival(other)) || link.ghosts.iter().any(|ghost| ghost.owner != owner) {
            return Attribution::Several;
        }
        let session = match owner {
            Owner::Session(session) => Some(session),
            Owner::Request(_) => None,
        };
        Attribution::One(call.map(|(id, _)| id), session)
    }
}
