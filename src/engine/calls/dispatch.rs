//! Hands a routed call to its server: at once where there is room, and else through the queue.

use super::{Call, Stage};
use crate::base::settings::Sharing;
use crate::engine::era::{self, Era, HANDSHAKE_META, LOG_LEVEL_KEY, LogLevel, Profile};
use crate::engine::fault::Fault;
use crate::engine::method::Method;
use crate::engine::seam::Action;
use crate::engine::{CallId, Engine, InstanceId, LinkId};
use crate::wire::draft::Draft;
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use std::sync::Arc;

/// Calls stay in the queue, where they are fair and can be taken back, while a child's stdin has this much to take.
const STDIN_WINDOW_BYTES: usize = 128 * 1024;

impl Engine {
    pub(super) fn hand_over(&mut self, id: CallId, to: InstanceId, name: Option<Arc<str>>) -> Result<(), Fault> {
        let Some(call) = self.calls.get_mut(id) else { return Ok(()) };
        let server = self.instances.get(to).map(|instance| instance.server).or(call.server);
        (call.server, call.instance) = (server, Some(to));
        call.name = name.or(call.name.take());
        if server.is_some() && server == self.roster.native {
            match call.method {
                Method::Subscribe => return self.answer_subscribe(id, to),
                _ => call.stage = Stage::Invoked,
            }
            self.actions.push_back(Action::Invoke(id));
            return Ok(());
        }
        self.watch_call(id);
        self.demand(to, server)?;
        let is_first = self.instances.get(to).is_some_and(|instance| instance.queue.is_empty());
        if let Some((link, era)) = self.room_for(to, id).filter(|_| is_first) {
            return self.send_call(link, era, id);
        }
        if let (Some(call), Some(instance)) = (self.calls.get_mut(id), self.instances.get_mut(to)) {
            call.stage = Stage::Queued;
            instance.queue.push(call.lane, id);
        }
        Ok(())
    }

    pub(in crate::engine) fn pump(&mut self, id: InstanceId) {
        while let Some(call) = self.instances.get(id).and_then(|instance| instance.queue.peek())
            && let Some((link, era)) = self.room_for(id, call)
        {
            self.instances.get_mut(id).and_then(|instance| instance.queue.pop());
            if let Err(fault) = self.send_call(link, era, call) {
                self.fail(call, fault);
            }
        }
    }

    fn room_for(&self, instance: InstanceId, call: CallId) -> Option<(LinkId, Era)> {
        let instance = self.instances.get(instance)?;
        let (id, era) = self.ready_link(instance)?;
        let link = self.links.get(id)?;
        let has_room = link.calls.len() < link.spec.max_concurrent_calls
            && !link.may_be_deaf()
            && self.peers.get(link.stdin)?.out.len() < STDIN_WINDOW_BYTES;
        (has_room && self.has_turn(id, call)).then_some((id, era))
    }

    /// Under `serial`, whether nobody else's call is running on the link, parked or just cancelled ones included.
    fn has_turn(&self, link: LinkId, id: CallId) -> bool {
        let Some(link) = self.links.get(link).filter(|link| link.spec.sharing != Sharing::Shared) else { return true };
        let Some(call) = self.calls.get(id) else { return true };
        let mut others = link.calls.values().filter_map(|other| self.calls.get(*other));
        others.all(|other| other.owner() == call.owner()) && link.ghosts.iter().all(|ghost| ghost.owner == call.owner())
    }

    fn send_call(&mut self, link: LinkId, era: Era, id: CallId) -> Result<(), Fault> {
        let Some(call) = self.calls.get(id) else { return Ok(()) };
        let level = self.wanted_log_level(call);
        if era == Era::Legacy && call.era == Era::Modern && call.request.has_value(Key::RequestState) {
            return Err(super::park::unknown_state());
        }
        if call.method == Method::Subscribe && !self.forwards_subscribe(id, link, era)? {
            return Ok(());
        }
        if let (Era::Legacy, Some(level)) = (era, level) {
            self.raise_verbosity(link, level);
        }
        let number = self.next_serial();
        let (Some(call), Some(child)) = (self.calls.get_mut(id), self.links.get_mut(link)) else { return Ok(()) };
        call.stage = Stage::Sent { link, id: number };
        child.calls.insert(number, id);
        let profile = call.session.and_then(|session| self.sessions.get(session)?.profile.as_ref());
        // With a time-out, progress is asked for even if the client wants none, since progress extends the call.
        let wants_progress = call.request.has_value(Key::MetaProgressToken) || child.spec.call_timeout.is_some();
        let client = Client { profile, level, own_info: &self.own_info };
        write_request(&mut self.draft, call, era, number, wants_progress, client);
        self.send_to_child(link);
        Ok(())
    }

    /// The level that the call's client has asked for, if it has.
    pub(in crate::engine) fn wanted_log_level(&self, call: &Call) -> Option<LogLevel> {
        match call.era {
            Era::Modern => call.request.get(Key::LogLevel).and_then(LogLevel::parse),
            Era::Legacy => self.sessions.get(call.session?)?.log_level,
        }
    }
}

/// What a modern server is told of a legacy client.
struct Client<'a> {
    profile: Option<&'a Profile>,
    level: Option<LogLevel>,
    own_info: &'a [u8],
}

/// The call as a server of `era` gets it, with `number` for its id and its progress token.
///
/// Whatever decided the route is written last: a parser that ignores the case of keys takes the last match.
fn write_request(draft: &mut Draft, call: &Call, era: Era, number: u64, wants_progress: bool, client: Client<'_>) {
    let request = &*call.request;
    let crosses_eras = era != call.era;
    let name = call.name.as_deref().filter(|_| call.method.subject() == Some(Key::Name));
    let prompt = request
        .get(Key::Ref)
        .filter(|it| call.method == Method::Complete && it.get("type").is_some_and(|it| it.is("ref/prompt")));
    let omit = (Keys::NONE.with(Key::Meta))
        .with_if(Key::Name, name.is_some())
        .with_if(Key::Ref, prompt.is_some())
        .with_if(Key::Task, crosses_eras)
        .with_if(Key::InputResponses, crosses_eras)
        .with_if(Key::RequestState, crosses_eras);
    draft.envelope(request).key("id").number(number).key("method").value(request, Key::Method);
    draft.key("params").raw("{").members(request, Key::Params, omit);
    if let Some(name) = name {
        draft.key("name").string(name);
    }
    if let (Some(prompt), Some(name)) = (prompt, &call.name) {
        draft.key("ref").raw("{").members_of(prompt, &["name"]).key("name").string(name).raw("}");
    }
    if let Some((answers, state)) = call.answers().filter(|_| era == Era::Modern) {
        write_answers(draft, answers, state);
    }
    draft.object_unless_empty("_meta", |draft| {
        let omit = if crosses_eras { HANDSHAKE_META } else { Keys::NONE };
        draft.members(request, Key::Meta, omit.with(Key::MetaProgressToken));
        if wants_progress {
            draft.key("progressToken").number(number);
        }
        if crosses_eras && era == Era::Modern {
            era::write_modern_meta(draft, client.profile, client.own_info);
            if let Some(level) = client.level {
                draft.key(LOG_LEVEL_KEY).string(level.name());
            }
        }
    });
    draft.raw("}}");
}

fn write_answers(draft: &mut Draft, answers: Option<Json<'_>>, state: Option<Json<'_>>) {
    for (name, value) in [("inputResponses", answers), ("requestState", state)] {
        if let Some(value) = value {
            draft.key(name).raw(value.0);
        }
    }
}
