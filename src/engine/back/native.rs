//! The host's own handlers. They are a modern server without a process, so both bridges serve them unchanged.

use super::catalog::{Hello, Listing};
use super::instance::{Audience, State};
use crate::base::settings::ServerSpec;
use crate::engine::calls::Stage;
use crate::engine::era::Era;
use crate::engine::method::Method;
use crate::engine::seam::{ListKind, NativeMethod, NativeRequest};
use crate::engine::{CallId, Engine, InstanceId};
use crate::wire::json::Json;
use crate::wire::keys::Key;

/// Handlers and children can be added at any time, so all of this is declared from the start.
pub(crate) const CAPABILITIES: &str = r#""tools":{"listChanged":true},"prompts":{"listChanged":true},"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}"#;

impl Engine {
    /// Replaces one list of the native handlers with these JSON objects, and tells clients. The first call, even with
    /// an empty list, makes the native server exist.
    pub fn set_native_list(&mut self, kind: ListKind, definitions: &[&str]) {
        let Some(id) = self.native_instance().or_else(|| self.add_native_server()) else { return };
        let Some(instance) = self.instances.get_mut(id) else { return };
        let Some(server) = self.servers.get(instance.server) else { return };
        let parsed: Vec<_> = definitions.iter().filter_map(|text| self.pool.parse(text.as_bytes()).ok()).collect();
        let mut listing = Listing::default();
        listing.extend(kind, server, parsed.iter().map(|definition| definition.object(Key::Root)));
        if listing.entries() != instance.catalog.list(kind).entries() {
            instance.catalog.lists[kind as usize] = listing;
            self.announce(kind, |engine, scope, session| engine.sees(scope, session, id));
        }
    }

    fn native_instance(&self) -> Option<InstanceId> {
        self.servers.get(self.roster.native?)?.common
    }

    fn add_native_server(&mut self) -> Option<InstanceId> {
        if self.is_stopping() {
            return None;
        }
        let server = self.add_server(ServerSpec { prefixed: false, ..ServerSpec::new(&self.settings.name, "") }, None);
        self.servers.get_mut(server)?.is_native = true;
        self.roster.native = Some(server);
        self.arrange([server].into_iter().chain(self.roster.order.iter().copied()).collect());
        let id = self.add_instance(server, Audience::Everyone, None).ok()?;
        let hello = self.draft.clear().raw("{").key("capabilities").raw("{").raw(CAPABILITIES).raw("}");
        hello.key("serverInfo").raw(&self.own_info);
        self.settings.instructions.iter().fold(hello, |hello, text| hello.key("instructions").string(text)).raw("}");
        let instance = self.instances.get_mut(id)?;
        instance.catalog.hello = Some(Hello::new(Era::Modern, Json(&self.draft.to_vec())));
        instance.catalog.freshness.iter_mut().for_each(|freshness| freshness.loaded = true);
        (instance.state, instance.has_settled_once) = (State::Ready, true);
        Some(id)
    }

    /// `None` once the call has ended.
    pub fn native_request(&self, id: CallId) -> Option<NativeRequest<'_>> {
        let call = self.calls.get(id).filter(|call| call.stage == Stage::Invoked)?;
        let given = |key| call.request.get(key).filter(|value| !value.is_null());
        let ((input_responses, request_state), capabilities) = match call.era {
            Era::Modern => ((given(Key::InputResponses), given(Key::RequestState)), given(Key::ClientCapabilities)),
            Era::Legacy => (
                call.answers().unwrap_or_default(),
                self.profile(call.session).map(|it| it.capabilities_for(Era::Modern)),
            ),
        };
        Some(NativeRequest {
            method: match call.method {
                Method::CallTool => NativeMethod::CallTool,
                Method::GetPrompt => NativeMethod::GetPrompt,
                Method::ReadResource => NativeMethod::ReadResource,
                _ => NativeMethod::Complete,
            },
            name: call.name.as_deref().unwrap_or_default(),
            params: call.request.object(Key::Params).0,
            arguments: given(Key::Arguments).map(|value| value.0),
            input_responses: input_responses.map(|value| value.0),
            request_state: request_state.map(|value| value.0),
            client_capabilities: capabilities.unwrap_or(Json::EMPTY_OBJECT).0,
            wants_progress: call.request.has_value(Key::MetaProgressToken),
            wants_logs: call.era == Era::Legacy || call.request.has_value(Key::LogLevel),
        })
    }

    /// One message from a handler: `{"result":{…}}`, `{"error":{…}}`, or `{"method":…,"params":{…}}` for
    /// `notifications/progress` (without a token) and `notifications/message`. It is validated here. A result may be
    /// `{"resultType":"input_required",…}`; for a legacy client the same call is then invoked again with the answers.
    pub fn handle_native(&mut self, id: CallId, bytes: &[u8]) {
        let Some(session) = self.calls.get(id).filter(|call| call.stage == Stage::Invoked).map(|call| call.session)
        else {
            return;
        };
        if bytes.len() > self.settings.limits.message_bytes {
            return self.fail_by_server(
                id,
                "too-large",
                "sent a reply that is larger than the maxMessageBytes setting allows",
            );
        }
        let message = match self.pool.parse(bytes) {
            Ok(message) => message,
            Err(error) => {
                return self.fail_by_server(
                    id,
                    "invalid-reply",
                    &format!("sent a reply that is not valid JSON ({error})"),
                );
            }
        };
        match message.get(Key::Method) {
            _ if [Key::Method, Key::Result, Key::Error].into_iter().filter(|key| message.has(*key)).count() != 1 => {
                self.fail_by_server(id, "invalid-reply", r#"must send one of "result", "error" and "method""#);
            }
            None => return self.take_reply(id, message, Era::Modern),
            Some(method) if method.is("notifications/progress") => self.relay_progress(id, &message),
            Some(method) if method.is("notifications/message") => self.relay_log(Some(id), session, &message),
            Some(_) => {}
        }
        self.recycle(message);
    }

    pub fn native_resource_updated(&mut self, uri: &str) {
        let update = self.draft.request(None, "").key("uri").string(uri).raw("}}").to_vec();
        if let (Some(instance), Ok(update)) = (self.native_instance(), self.pool.parse(&update)) {
            self.relay_update(instance, &update);
        }
    }
}
