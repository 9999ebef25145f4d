//! Who hears of changes: sessions with their `resources/subscribe`, and `subscriptions/listen` calls.
//!
//! Subscribers are kept with the instance, not the process, so they outlive a restart.

use super::route::{Halt, Ticket};
use super::{Call, Outcome, Scope, Stage};
use crate::engine::back::fetch::Need;
use crate::engine::era::{Era, SUBSCRIPTION_KEY};
use crate::engine::fault::Fault;
use crate::engine::front::sink::{Sink, Urgency};
use crate::engine::seam::ListKind;
use crate::engine::{CallId, Chore, Engine, InstanceId, LinkId, SessionId};
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use crate::wire::message::Message;

/// For one session or one listen.
const MOST_SUBSCRIPTIONS: usize = 4096;
const MOST_URI_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subscriber {
    Session(SessionId),
    Listen(CallId),
}

impl Call {
    fn filter(&self) -> Json<'_> {
        self.request.object(Key::Params).get("notifications").unwrap_or(Json(b""))
    }
}

impl Engine {
    pub(in crate::engine) fn subscribe(
        &mut self,
        id: InstanceId,
        uri: &str,
        subscriber: Subscriber,
    ) -> Result<(), Fault> {
        let Some(instance) = self.instances.get_mut(id) else { return Ok(()) };
        if instance.subscribers.get(uri).is_some_and(|subscribers| subscribers.contains(&subscriber)) {
            return Ok(());
        }
        if uri.len() > MOST_URI_BYTES {
            return Err(Fault::invalid_params(format!("a subscribed URI may have {MOST_URI_BYTES} bytes")));
        }
        if let Subscriber::Session(session) = subscriber {
            let full = || Fault::busy(format!("a session may have {MOST_SUBSCRIPTIONS} subscriptions"));
            self.sessions
                .get_mut(session)
                .filter(|it| it.subscriptions < MOST_SUBSCRIPTIONS)
                .ok_or_else(full)?
                .subscriptions += 1;
        }
        instance.subscribers.entry(uri.into()).or_default().push(subscriber);
        Ok(())
    }

    /// From one URI, or from all.
    pub(in crate::engine) fn unsubscribe(&mut self, subscriber: Subscriber, uri: Option<&str>) {
        let mut removed = 0;
        for id in self.instances.select(|instance| !instance.subscribers.is_empty()) {
            let Some(instance) = self.instances.get_mut(id) else { continue };
            let before = removed;
            instance.subscribers.retain(|own, subscribers| {
                if let Some(at) =
                    subscribers.iter().position(|it| *it == subscriber).filter(|_| uri.is_none_or(|it| it == own))
                {
                    subscribers.remove(at);
                    removed += 1;
                }
                !subscribers.is_empty()
            });
            if removed > before {
                self.schedule(Chore::SyncSubscriptions(id));
            }
        }
        if let Subscriber::Session(session) = subscriber
            && let Some(session) = self.sessions.get_mut(session)
        {
            session.subscriptions = uri.map_or(0, |_| session.subscriptions.saturating_sub(removed));
        }
    }

    fn subscribe_for(&mut self, id: CallId, instance: InstanceId) -> Result<(), Fault> {
        match self.calls.get(id).and_then(|call| call.session.zip(call.name.clone())) {
            Some((session, uri)) => self.subscribe(instance, &uri, Subscriber::Session(session)),
            None => Ok(()),
        }
    }

    pub(super) fn answer_subscribe(&mut self, id: CallId, instance: InstanceId) -> Result<(), Fault> {
        self.subscribe_for(id, instance)?;
        self.sync_subscriptions(instance);
        self.answer_empty(id);
        Ok(())
    }

    /// The first subscriber's request goes to a legacy child, so that a refusal gets back. Others are answered here.
    pub(super) fn forwards_subscribe(&mut self, id: CallId, link: LinkId, era: Era) -> Result<bool, Fault> {
        let Some((instance, uri)) = self.calls.get(id).and_then(|call| call.instance.zip(call.name.clone())) else {
            return Ok(false);
        };
        let is_confirmed = |link: &crate::engine::Link| link.subscribed.get(&*uri) == Some(&true);
        if era == Era::Modern || self.links.get(link).is_some_and(is_confirmed) {
            return self.answer_subscribe(id, instance).map(|()| false);
        }
        self.subscribe_for(id, instance)?;
        self.links.get_mut(link).map(|link| link.subscribed.insert(uri.to_string(), false));
        Ok(true)
    }

    pub(super) fn undo_subscribe(&mut self, call: &Call) {
        if let (Some(session), Some(uri), Stage::Sent { .. } | Stage::Replied) = (call.session, &call.name, call.stage)
        {
            self.unsubscribe(Subscriber::Session(session), Some(uri));
        }
    }

    pub(super) fn answer_unsubscribe(&mut self, ticket: Ticket) -> Result<(), Fault> {
        let uri = self.text_param(ticket, Key::Uri, "uri")?;
        ticket.session.into_iter().for_each(|session| self.unsubscribe(Subscriber::Session(session), Some(&uri)));
        self.answer_empty(ticket.id);
        Ok(())
    }

    pub(super) fn begin_listen(&mut self, ticket: Ticket) -> Result<(), Halt> {
        let Some(call) = self.calls.get(ticket.id) else { return Ok(()) };
        let (sink, filter) = (call.sink, call.filter());
        let uris = filter.get("resourceSubscriptions").into_iter().flat_map(Json::elements).filter_map(Json::as_str);
        let uris: Vec<_> = uris.take(MOST_SUBSCRIPTIONS).map(String::from).collect();
        if !filter.is_object() {
            return Err(Fault::invalid_params("params.notifications must be an object").into());
        }
        if matches!(sink, Sink::Exchange(peer) if !self.can_stream(peer)) {
            return Err(Fault::refused(
                406,
                "not-acceptable",
                "a listen is a stream, so Accept must allow text/event-stream",
            )
            .into());
        }
        let mut honoured = Vec::new();
        for uri in uris {
            if let Some(instance) = self.find_resource(ticket, &uri)? {
                self.wait_for(instance, Need::Hello, self.patience(ticket))?;
                honoured.extend(self.declares(instance, &["resources", "subscribe"]).then_some((instance, uri)));
            }
        }
        honoured.retain(|(instance, uri)| self.subscribe(*instance, uri, Subscriber::Listen(ticket.id)).is_ok());
        for (instance, _) in &honoured {
            self.wake(*instance);
            self.schedule(Chore::SyncSubscriptions(*instance));
        }
        let Some(call) = self.calls.get_mut(ticket.id) else { return Ok(()) };
        call.stage = Stage::Listening;
        self.listeners.push(ticket.id);
        let draft = self.draft.request(None, "notifications/subscriptions/acknowledged").key("notifications").raw("{");
        for name in [ListKind::Tools, ListKind::Prompts, ListKind::Resources].map(ListKind::filter) {
            if call.filter().get(&name).is_some_and(Json::is_true) {
                draft.key(&name).raw("true");
            }
        }
        if !honoured.is_empty() {
            draft.key("resourceSubscriptions").raw("[");
            honoured.iter().fold(&mut *draft, |draft, (_, uri)| draft.comma().string(uri)).raw("]");
        }
        draft.raw("}").key("_meta").raw("{");
        self.send_to_listener(ticket.id, Urgency::Essential);
        Ok(())
    }

    /// Ends the notification in the draft, whose `_meta` is open, and sends it.
    fn send_to_listener(&mut self, id: CallId, urgency: Urgency) {
        let Some(call) = self.calls.get(id) else { return };
        self.draft.key(SUBSCRIPTION_KEY).value(&call.request, Key::Id).raw("}}}");
        self.send_interim(call.sink, urgency);
    }

    /// Ends a listen in good order.
    pub(in crate::engine) fn end_listen(&mut self, id: CallId) {
        self.begin_result(id);
        let Some(call) = self.calls.get(id) else { return };
        self.draft.key("_meta").raw("{").key(SUBSCRIPTION_KEY).value(&call.request, Key::Id).raw("}}}");
        self.answer(id, 200, Outcome::Ok);
    }

    pub(super) fn drop_listener(&mut self, id: CallId) {
        self.listeners.retain(|listener| *listener != id);
        self.unsubscribe(Subscriber::Listen(id), None);
    }

    /// Tells every client for which `hears` is true that a list has changed.
    pub(in crate::engine) fn announce(
        &mut self,
        kind: ListKind,
        hears: impl Fn(&Engine, Scope, Option<SessionId>) -> bool,
    ) {
        let (method, filter) = (kind.change_notification(), kind.filter());
        for id in self.sessions.select(|session| session.is_legacy()) {
            let Some(session) = self.sessions.get(id) else { continue };
            // A client that has not been greeted has no list to be told about.
            if self.is_greeted(id) && hears(self, session.scope, Some(id)) {
                self.draft.clear().raw(r#"{"jsonrpc":"2.0""#).key("method").string(&method).raw("}");
                self.send_to_session(id, Urgency::Change);
            }
        }
        for id in self.listeners.clone() {
            let wants = |call: &Call| call.filter().get(&filter).is_some_and(Json::is_true);
            if self.calls.get(id).is_some_and(|call| wants(call) && hears(self, call.scope, call.session)) {
                self.draft.request(None, &method).key("_meta").raw("{");
                self.send_to_listener(id, Urgency::Change);
            }
        }
    }

    /// Passes `notifications/resources/updated` to the subscribers of its URI, and of every URI above it.
    pub(in crate::engine) fn relay_update(&mut self, instance: InstanceId, update: &Message) {
        let (Some(instance), Some(uri)) = (self.instances.get(instance), update.get(Key::Uri).and_then(Json::as_str))
        else {
            return;
        };
        let ends = uri.match_indices('/').flat_map(|(at, _)| [at, at + 1]).take_while(|end| *end <= MOST_URI_BYTES);
        let lists = ends.chain([uri.len()]).filter_map(|end| instance.subscribers.get(&uri[..end]));
        let mut seen = std::collections::HashSet::new();
        for subscriber in lists.flatten().copied().filter(|subscriber| seen.insert(*subscriber)).collect::<Vec<_>>() {
            self.draft.request(None, "notifications/resources/updated").members(
                update,
                Key::Params,
                Keys::of(&[Key::Meta]),
            );
            let meta = |draft: &mut crate::wire::draft::Draft| {
                draft.members(update, Key::Meta, Keys::of(&[Key::SubscriptionId]));
            };
            match subscriber {
                Subscriber::Session(session) => {
                    self.draft.object_unless_empty("_meta", meta).raw("}}");
                    self.send_to_session(session, Urgency::Change);
                }
                Subscriber::Listen(call) => {
                    meta(self.draft.key("_meta").raw("{"));
                    self.send_to_listener(call, Urgency::Change);
                }
            }
        }
    }
}
