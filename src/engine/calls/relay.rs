//! Carries a server's replies, progress and logs to the client, in that client's era and under its own ids.

use super::{Call, Outcome, Stage};
use crate::engine::era::{Era, LogLevel, SERVER_INFO_KEY};
use crate::engine::fault::{self, Fault};
use crate::engine::front::sink::Urgency;
use crate::engine::method::Method;
use crate::engine::{CallId, Engine, SessionId};
use crate::wire::draft::Draft;
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use crate::wire::message::Message;

const MODERN_RESULT_KEYS: Keys = Keys::of(&[Key::ResultType, Key::TtlMs, Key::CacheScope]);

impl Engine {
    /// `era` is the server's.
    pub(in crate::engine) fn take_reply(&mut self, id: CallId, reply: Box<Message>, era: Era) {
        let Some(call) = self.calls.get_mut(id) else { return self.recycle(reply) };
        call.stage = Stage::Replied;
        if call.handle().is_some() {
            return self.keep_for_retry(id, reply);
        }
        if let Err(fault) = self.relay_reply(id, &reply, era) {
            self.fail(id, fault);
        }
        self.recycle(reply);
    }

    fn relay_reply(&mut self, id: CallId, reply: &Message, era: Era) -> Result<(), Fault> {
        let Some(call) = self.calls.get(id) else { return Ok(()) };
        let (is_error, result) = (reply.has_value(Key::Error), reply.get(Key::Result).unwrap_or(Json(b"")));
        if let Some(required) = call.missing_capability()
            && (is_error || result.get("isError").is_some_and(Json::is_true))
        {
            return Err(Fault::missing_capability(self.server_name(call.server), required));
        }
        if is_error && reply.object(Key::Error).get("code").is_none_or(|code| !code.is_number()) {
            return Err(Fault::of_server(
                self.server_name(call.server),
                "invalid-reply",
                "sent an error without a code",
            ));
        }
        if is_error {
            let status = write_error(&mut self.draft, call, reply, era);
            self.answer(id, status, Outcome::Error);
            return Ok(());
        }
        if !result.is_object() && (era, call.era) != (Era::Legacy, Era::Legacy) {
            return Err(Fault::of_server(
                self.server_name(call.server),
                "invalid-reply",
                "sent a result that is no object",
            ));
        }
        if (era, call.era) == (Era::Modern, Era::Legacy)
            && reply.get(Key::ResultType).is_some_and(|it| it.is("input_required"))
        {
            return self.begin_round(id, result);
        }
        match call.method {
            Method::ListTasks => self.write_task_list(id, result),
            _ => {
                let sole = self.sole_server(call.scope).and(call.instance).and_then(|it| self.instances.get(it));
                let info = sole.and_then(|it| it.catalog.hello.as_ref()?.info.as_deref()).unwrap_or(&self.own_info);
                write_result(&mut self.draft, call, reply, era, info);
                self.note_task(id, reply, era)?;
            }
        }
        self.answer(id, 200, Outcome::Ok);
        Ok(())
    }

    pub(in crate::engine) fn relay_progress(&mut self, id: CallId, progress: &Message) {
        let Some(call) = self.calls.get_mut(id) else { return };
        call.last_progress = self.now;
        if let Some(token) = call.request.get(Key::MetaProgressToken).filter(|token| !token.is_null()) {
            write_progress(&mut self.draft, progress, token);
            let sink = call.sink;
            self.send_interim(sink, Urgency::Progress(id));
        }
    }

    /// The least level that this client gets. A legacy client that has set none gets all, a modern one nothing.
    pub(in crate::engine) fn log_threshold(
        &self,
        call: Option<CallId>,
        session: Option<SessionId>,
    ) -> Option<LogLevel> {
        match call.and_then(|call| self.calls.get(call)) {
            Some(call) if call.era == Era::Modern => self.wanted_log_level(call),
            _ => self
                .sessions
                .get(session?)
                .filter(|it| it.is_legacy())
                .map(|it| it.log_level.unwrap_or(LogLevel::DEBUG)),
        }
    }

    pub(in crate::engine) fn relay_log(&mut self, call: Option<CallId>, session: Option<SessionId>, log: &Message) {
        let level = log.object(Key::Params).get("level").and_then(LogLevel::parse);
        if self.log_threshold(call, session).is_some_and(|least| level.is_none_or(|level| level >= least)) {
            self.draft
                .envelope(log)
                .key("method")
                .value(log, Key::Method)
                .key("params")
                .value(log, Key::Params)
                .raw("}");
            let is_modern = call.and_then(|call| self.calls.get(call)).is_some_and(|call| call.era == Era::Modern);
            self.send_to_owner(call, session.filter(|_| !is_modern), Urgency::Log);
        }
    }
}

pub(super) fn write_progress(draft: &mut Draft, progress: &Message, token: Json<'_>) {
    draft.envelope(progress).key("method").value(progress, Key::Method).key("params").raw("{");
    draft
        .key("progressToken")
        .raw(token.0)
        .members(progress, Key::Params, Keys::NONE.with(Key::ProgressToken))
        .raw("}}");
}

fn write_result(draft: &mut Draft, call: &Call, reply: &Message, era: Era, server_info: &[u8]) {
    draft.envelope(reply).key("id").value(&call.request, Key::Id).key("result");
    match call.era {
        Era::Legacy if era == Era::Modern => {
            // The legacy schema takes nothing but an object there.
            let unfit = reply.get(Key::StructuredContent).is_some_and(|content| !content.is_object());
            let omit = MODERN_RESULT_KEYS.with(Key::Meta).with_if(Key::StructuredContent, unfit);
            draft.raw("{").members(reply, Key::Result, omit).object_unless_empty("_meta", |draft| {
                draft.members(reply, Key::Meta, Keys::NONE.with(Key::ServerInfo));
            });
            draft.raw("}}");
        }
        Era::Modern if era == Era::Legacy || !reply.has(Key::ResultType) => {
            draft.raw(r#"{"resultType":"complete""#).members(
                reply,
                Key::Result,
                Keys::of(&[Key::ResultType, Key::Meta]),
            );
            for (key, default) in [(Key::TtlMs, r#","ttlMs":0"#), (Key::CacheScope, r#","cacheScope":"private""#)] {
                if call.method == Method::ReadResource && !reply.has(key) {
                    draft.raw(default);
                }
            }
            draft.key("_meta").raw("{").members(reply, Key::Meta, Keys::NONE.with(Key::ServerInfo));
            draft.key(SERVER_INFO_KEY).raw(server_info).raw("}}}");
        }
        Era::Legacy | Era::Modern => {
            draft.value(reply, Key::Result).raw("}");
        }
    }
}

/// Gives the HTTP status that goes with it.
fn write_error(draft: &mut Draft, call: &Call, reply: &Message, era: Era) -> u16 {
    let error = reply.object(Key::Error);
    let sent = error.get("code").and_then(Json::as_f64).map_or(fault::INTERNAL_ERROR, |code| code as i64);
    let code = match (call.era, era, sent) {
        (Era::Modern, _, fault::LEGACY_RESOURCE_NOT_FOUND) => fault::INVALID_PARAMS,
        // The modern era keeps this range for its own meanings.
        (Era::Modern, Era::Legacy, -32099..=-32020) => fault::INTERNAL_ERROR,
        _ => sent,
    };
    let data = error.get("data").filter(|data| !data.is_null()).unwrap_or(Json::EMPTY_OBJECT);
    let is_unknown_resource =
        (call.era, call.method, code) == (Era::Modern, Method::ReadResource, fault::INVALID_PARAMS);
    let lacks_uri = is_unknown_resource && data.is_object() && data.get("uri").is_none();
    draft.envelope(reply).key("id").value(&call.request, Key::Id).key("error");
    if lacks_uri {
        draft.raw("{").key("code").number(code).members_of(error, &["code", "data"]);
        draft.key("data").raw("{").members_of(data, &[]).key("uri").value(&call.request, Key::Uri).raw("}}}");
    } else if code != sent {
        draft.raw("{").key("code").number(code).members_of(error, &["code"]).raw("}}");
    } else {
        draft.value(reply, Key::Error).raw("}");
    }
    fault::status_for(code, call.era)
}
