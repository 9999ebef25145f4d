//! What a child writes to its stdout.

use super::attribution::Attribution;
use super::instance::Audience;
use crate::engine::calls::questions::{Answer, Asker};
use crate::engine::era::Era;
use crate::engine::fault::quoted;
use crate::engine::front::sink::Urgency;
use crate::engine::method::Method;
use crate::engine::{Engine, FIRST_SERIAL, LinkId};
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use crate::wire::lines::{Line, recover_after_junk};
use crate::wire::message::{Kind, Message};
use crate::wire::salvage::Salvage;
use crate::wire::text::parse_decimal;

/// How many URL elicitations are remembered for their `notifications/elicitation/complete`.
const MOST_ELICITATIONS: usize = 256;

/// One of our ids or tokens. Some servers turn numbers into strings.
#[inline]
fn our_number(value: Option<Json<'_>>) -> Option<u64> {
    value?.as_u64().or_else(|| parse_decimal(&value?.as_bytes()?))
}

/// Whether this is something that we sent, which the child has printed for debugging.
fn is_echo(message: &Message) -> bool {
    let is_ours = |key| our_number(message.get(key)).is_some_and(|number| number > FIRST_SERIAL);
    message.has(Key::Method)
        && (is_ours(Key::Id) || is_ours(Key::RequestId) || message.object(Key::Method).is("notifications/initialized"))
}

impl Engine {
    pub(in crate::engine) fn child_output(&mut self, id: LinkId, mut input: &[u8]) {
        while let Some(link) = self.links.get_mut(id)
            && let Some(line) = link.lines.next(&mut input, self.settings.limits.message_bytes, &mut self.pool)
        {
            self.take_child_line(id, line);
        }
    }

    /// The process has exited. A last line without its newline counts if it is whole.
    pub(super) fn end_child_output(&mut self, id: LinkId) {
        match self.links.get_mut(id).and_then(|link| link.lines.end_line(&mut self.pool)) {
            Some(Line::Json(message)) => self.take_child_message(id, message),
            Some(Line::Invalid(message, _)) => self.note_junk(id, message.bytes()),
            Some(Line::TooLong(_)) | None => {}
        }
    }

    fn take_child_line(&mut self, id: LinkId, line: Line) {
        match line {
            Line::Json(message) => self.take_child_message(id, message),
            Line::Invalid(line, error) => {
                match recover_after_junk(line.bytes(), &mut self.pool).filter(|(_, it)| !is_echo(it)) {
                    Some((start, message)) => {
                        self.note_junk(id, &line.bytes()[..start]);
                        self.take_child_message(id, message);
                    }
                    None => self.take_unusable(id, &line, false, &format!("is not valid JSON ({error})")),
                }
            }
            Line::TooLong(salvage) => {
                if !self.fail_unreadable(id, &salvage, "too-large", "is larger than the maxMessageBytes setting allows")
                {
                    self.note_junk(id, b"(a line longer than maxMessageBytes)");
                }
            }
        }
    }

    fn take_unusable(&mut self, id: LinkId, line: &Message, is_json_rpc: bool, flaw: &str) {
        let mut salvage = Salvage::of(line.bytes());
        // JavaScript leaves out a result that is `undefined`.
        salvage.has_outcome |= is_json_rpc && !salvage.has_method;
        if !self.fail_unreadable(id, &salvage, "invalid-reply", flaw) {
            self.note_junk(id, line.bytes());
        }
    }

    /// Ends whatever waits for a message that cannot be relayed. False if nothing does.
    fn fail_unreadable(&mut self, id: LinkId, salvage: &Salvage, reason: &'static str, flaw: &str) -> bool {
        let Some(link) = self.links.get_mut(id) else { return true };
        match (salvage.id(), our_number(salvage.id()).filter(|_| salvage.has_outcome)) {
            (_, Some(number)) if link.errands.contains_key(&number) => self.end_errand(id, number, None),
            (_, Some(number)) => {
                let Some(call) = link.calls.remove(&number) else { return false };
                self.fail_by_server(call, reason, &format!("sent a reply that {flaw}"));
                self.link_has_room(id);
            }
            (Some(request), None)
                if salvage.has_method && our_number(Some(request)).is_none_or(|it| it <= FIRST_SERIAL) =>
            {
                self.answer_child(id, request, Answer::Failure(&format!("the request {flaw}")));
            }
            (_, None) => return false,
        }
        true
    }

    fn take_child_message(&mut self, id: LinkId, message: Box<Message>) {
        match message.kind() {
            Ok(Kind::Response) => return self.take_child_reply(id, message),
            Ok(Kind::Request) => self.take_child_request(id, &message),
            Ok(Kind::Notification) => self.take_child_notification(id, &message),
            // A log line in JSON may well have an "id" and an "error".
            Err(flaw) if message.has(Key::JsonRpc) || message.has(Key::Result) => {
                self.take_unusable(id, &message, true, &format!("is not valid JSON-RPC: {flaw}"));
            }
            // A 2025-03-26 server may send a batch.
            Err(_)
                if message.object(Key::Root).elements().next().is_some_and(|first| first.get("jsonrpc").is_some()) =>
            {
                for element in message.object(Key::Root).elements().filter(|element| element.is_object()) {
                    if let Ok(element) = self.pool.parse(element.0) {
                        self.take_child_message(id, element);
                    }
                }
            }
            Err(_) => self.note_junk(id, message.bytes()),
        }
        self.recycle(message);
    }

    fn take_child_reply(&mut self, id: LinkId, reply: Box<Message>) {
        let number = our_number(reply.get(Key::Id));
        number.into_iter().for_each(|number| self.note_reply(id, number));
        let (Some(link), Some(number)) = (self.links.get_mut(id), number) else { return self.recycle(reply) };
        let Some((call, era)) = link.calls.remove(&number).zip(link.era()) else {
            self.end_errand(id, number, Some(&reply));
            return self.recycle(reply);
        };
        link.has_answered = true;
        if let Some(call) =
            self.calls.get(call).filter(|call| call.method == Method::Subscribe && !reply.has_value(Key::Error))
        {
            call.name
                .as_deref()
                .and_then(|uri| link.subscribed.get_mut(uri))
                .into_iter()
                .for_each(|agreed| *agreed = true);
        }
        self.take_reply(call, reply, era);
        self.link_has_room(id);
    }

    fn take_child_request(&mut self, id: LinkId, request: &Message) {
        let Some(link) = self.links.get(id).filter(|link| link.is_open()) else { return };
        let (instance, method, asked_as) = (link.instance, request.object(Key::Method), request.object(Key::Id));
        let audience = self.instances.get(instance).map_or(Audience::Everyone, |instance| instance.audience);
        if method.is("ping") {
            return self.answer_child(id, asked_as, Answer::Result(Json::EMPTY_OBJECT));
        }
        // Some servers replace the folders that they may touch with the answer, so a shared one never gets a client's.
        match (method.is("roots/list").then(|| self.configured_roots(instance)), audience) {
            (Some(Some(roots)), _) => return self.answer_child(id, asked_as, Answer::Result(Json(&roots))),
            (Some(None), Audience::Windows) => return self.answer_window_roots(id, instance, asked_as),
            (Some(None), Audience::Everyone) => {
                return self.answer_child(
                    id,
                    asked_as,
                    Answer::Failure("a shared server's roots come from its roots setting"),
                );
            }
            (Some(None), Audience::OneClient) | (None, _) => {}
        }
        let why = match self.attribute(id, request, |_| true) {
            Attribution::One(call, session) => {
                let elicitation = request.object(Key::Params).get("elicitationId").zip(session);
                if let (Some((name, session)), Some(link)) = (elicitation, self.links.get_mut(id)) {
                    link.elicitations.truncate(MOST_ELICITATIONS - 1);
                    link.elicitations.push_front((name.0.to_vec(), session));
                }
                return self.relay_question(id, request, call, session);
            }
            Attribution::Nobody => "no client has a call in flight",
            Attribution::Several => "several clients have calls in flight",
        };
        let advice = "set \"sharing\" to \"serial\" or \"per-client\"";
        log::warn!(
            "server {} asked {} while {why}, and was refused: {advice}",
            quoted(&link.spec.name),
            crate::wire::text::excerpt(method.0, 80)
        );
        self.answer_child(
            id,
            asked_as,
            Answer::Failure(&format!("the gateway cannot tell which client to ask: {why}")),
        );
    }

    fn take_child_notification(&mut self, id: LinkId, message: &Message) {
        let Some(link) = self.links.get(id).filter(|link| link.is_open()) else { return };
        let (instance, subscription) = (link.instance, our_number(message.get(Key::SubscriptionId)));
        let method = message.get(Key::Method).and_then(Json::as_bytes).unwrap_or_default();
        match method.strip_prefix(b"notifications/").unwrap_or_default() {
            b"progress" => match our_number(message.get(Key::ProgressToken)).map(|it| (it, link.calls.get(&it))) {
                Some((_, Some(call))) => self.relay_progress(*call, message),
                Some((number, None)) => self.relay_task_progress(instance, number, message),
                None => {}
            },
            b"message" => {
                // A modern child logs only for the calls that asked it to.
                let is_legacy = link.era() == Some(Era::Legacy);
                if let Attribution::One(call, session) =
                    self.attribute(id, message, |it| is_legacy || self.wanted_log_level(it).is_some())
                {
                    self.relay_log(call, session, message);
                }
            }
            b"cancelled" if link.era() == Some(Era::Modern) => {
                our_number(message.get(Key::RequestId)).into_iter().for_each(|number| self.listen_ended(id, number));
            }
            b"cancelled" => self.forget_questions(|question| match (&question.asker, message.get(Key::RequestId)) {
                (Asker::Child { link, id: own, .. }, Some(named)) => *link == id && named.same_id(Json(own)),
                _ => false,
            }),
            b"subscriptions/acknowledged" => {
                subscription.into_iter().for_each(|number| self.listen_acknowledged(id, number))
            }
            b"resources/updated" => {
                if subscription.zip(link.listens.acknowledged).is_none_or(|(named, current)| named >= current) {
                    self.relay_update(instance, message);
                }
            }
            name => match name.strip_suffix(b"/list_changed") {
                Some(capability) => self.mark_stale(instance, capability),
                None => self.relay_other_notification(id, message),
            },
        }
    }

    fn relay_other_notification(&mut self, id: LinkId, message: &Message) {
        let elicitation = message.object(Key::Params).get("elicitationId");
        let (call, session) = match (elicitation, self.attribute(id, message, |_| true)) {
            (Some(name), _) => {
                let mut asked = self.links.get(id).into_iter().flat_map(|link| &link.elicitations);
                (None, asked.find(|(own, _)| name.same_id(Json(own))).map(|(_, session)| *session))
            }
            (None, Attribution::One(call, session)) => (call, session),
            (None, Attribution::Nobody | Attribution::Several) => return,
        };
        let session = session.filter(|session| self.sessions.get(*session).is_some_and(|session| session.is_legacy()));
        self.draft.clear().raw("{").members(message, Key::Root, Keys::NONE).raw("}");
        self.send_to_owner(call, session, Urgency::Log);
    }
}
