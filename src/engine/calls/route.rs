//! Finding the server for a call. A call that cannot be routed yet waits, and is routed from the start when anything
//! that it could be waiting for has changed.

use super::{Call, Scope, Stage};
use crate::engine::back::catalog::{Entry, Listing};
use crate::engine::back::fetch::Need;
use crate::engine::back::naming;
use crate::engine::era::{Era, LogLevel};
use crate::engine::fault::Fault;
use crate::engine::front::headers;
use crate::engine::method::Method;
use crate::engine::seam::ListKind;
use crate::engine::{CallId, Chore, Engine, InstanceId, ServerId, SessionId};
use crate::wire::json::Json;
use crate::wire::keys::Key;
use crate::wire::template::match_uri;
use std::sync::Arc;

/// Why routing did not get to its end.
pub(crate) enum Halt {
    Wait,
    Fault(Fault),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Halt::Fault(fault)
    }
}

/// What routing needs of a call, copied out so that the engine can be changed meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub id: CallId,
    pub era: Era,
    pub scope: Scope,
    pub session: Option<SessionId>,
    pub serial: u64,
}

impl Engine {
    pub(super) fn route(&mut self, id: CallId) {
        let Some(call) = self.calls.get(id) else { return };
        let ticket = Ticket { id, era: call.era, scope: call.scope, session: call.session, serial: call.serial };
        match self.try_route(ticket, call.method) {
            Ok(()) => {}
            Err(Halt::Wait) => {
                self.waiting.push(id);
                self.watch_call(id);
            }
            Err(Halt::Fault(fault)) => self.fail(id, fault),
        }
    }

    pub(in crate::engine) fn reroute(&mut self) {
        self.timers.clear(&mut self.waiting_timer);
        std::mem::take(&mut self.waiting).into_iter().for_each(|call| self.route(call));
        self.progress_drain();
    }

    /// Something that a call may be waiting for has happened.
    pub(in crate::engine) fn wake_waiting(&mut self) {
        if !self.waiting.is_empty() {
            self.schedule(Chore::Reroute);
        }
    }

    pub(super) fn stop_waiting(&mut self, id: CallId) {
        if let Some(at) = self.waiting.iter().position(|waiting| *waiting == id) {
            self.waiting.remove(at);
            if self.waiting.is_empty() {
                self.timers.clear(&mut self.waiting_timer);
            }
        }
    }

    fn try_route(&mut self, ticket: Ticket, method: Method) -> Result<(), Halt> {
        match method {
            Method::Ping => self.answer_empty(ticket.id),
            Method::Initialize | Method::Discover => self.greet(ticket)?,
            _ if self.awaits_roots(ticket.session) => return Err(Halt::Wait),
            Method::CallTool => self.route_named(ticket, ListKind::Tools)?,
            Method::GetPrompt => self.route_named(ticket, ListKind::Prompts)?,
            Method::ReadResource | Method::Subscribe => {
                self.route_resource(ticket, self.text_param(ticket, Key::Uri, "uri")?)?
            }
            Method::Complete => self.route_completion(ticket)?,
            Method::List(kind) => self.answer_list(ticket, kind)?,
            Method::SetLevel => self.set_log_level(ticket)?,
            Method::Unsubscribe => self.answer_unsubscribe(ticket)?,
            Method::Listen => self.begin_listen(ticket)?,
            Method::GetTask | Method::TaskResult | Method::UpdateTask | Method::CancelTask => {
                self.route_task(ticket)?
            }
            Method::ListTasks => self.route_task_list(ticket)?,
            Method::Other => {
                let child = self.sole_server(ticket.scope).filter(|server| self.roster.native != Some(*server));
                let instance = self.instance_for(child.ok_or_else(|| self.unknown_method(ticket))?, ticket.session)?;
                self.hand_over(ticket.id, instance, None)?;
            }
        }
        Ok(())
    }

    pub(super) fn param(&self, ticket: Ticket, key: Key) -> Option<Json<'_>> {
        self.calls.get(ticket.id)?.request.get(key)
    }

    pub(super) fn text_param(&self, ticket: Ticket, key: Key, name: &str) -> Result<Arc<str>, Fault> {
        let text = self.param(ticket, key).and_then(Json::as_str);
        text.map(Arc::from).ok_or_else(|| Fault::invalid_params(format!("params.{name} must be a string")))
    }

    pub(super) fn unknown_method(&self, ticket: Ticket) -> Fault {
        Fault::unknown_method(self.param(ticket, Key::Method).unwrap_or(Json(b"")), ticket.era)
    }

    /// The instances that this client's calls go to, in the order of the config.
    pub(super) fn view(&mut self, ticket: Ticket) -> Result<Vec<InstanceId>, Fault> {
        match self.sole_server(ticket.scope) {
            Some(server) => Ok(vec![self.instance_for(server, ticket.session)?]),
            None => {
                let servers = self.roster.order.clone();
                Ok(servers.into_iter().filter_map(|server| self.instance_for(server, ticket.session).ok()).collect())
            }
        }
    }

    pub(super) fn listing(&self, instance: InstanceId, kind: ListKind) -> Option<&Listing> {
        self.instances.get(instance).map(|instance| instance.catalog.list(kind))
    }

    /// The tool or prompt that a call names, as the client spelt it.
    fn asked_name(&self, ticket: Ticket) -> Option<std::borrow::Cow<'_, [u8]>> {
        let call = self.calls.get(ticket.id)?;
        match call.method {
            Method::Complete => call.request.get(Key::Ref)?.get("name")?.as_bytes(),
            _ => call.request.get(Key::Name)?.as_bytes(),
        }
    }

    fn route_named(&mut self, ticket: Ticket, kind: ListKind) -> Result<(), Halt> {
        let (server, is_merged) = self.server_for_name(ticket, kind)?;
        if let Some(call) = self.calls.get_mut(ticket.id) {
            call.server = Some(server);
        }
        let instance = self.instance_for(server, ticket.session)?;
        self.wait_for(instance, Need::List(kind), None)?;
        let (Some(call), Some(server), Some(asked)) =
            (self.calls.get(ticket.id), self.servers.get(server), self.asked_name(ticket))
        else {
            return Ok(());
        };
        let own = || if is_merged { naming::split(&asked).map_or(&asked[..], |(_, own)| own) } else { &asked };
        let listing = self.listing(instance, kind);
        let name =
            match listing.and_then(|listing| listing.find(&asked, is_merged).or_else(|| listing.find(own(), false))) {
                Some(entry) => check_headers(call, entry).map(|()| entry.name.clone())?,
                None if server.is_native => return Err(unknown_name(kind, &asked).into()),
                // Servers have tools that they do not list, and lists can be behind.
                None => String::from_utf8_lossy(own()).into(),
            };
        if kind == ListKind::Tools && !server.filter.allows(&name) {
            return Err(unknown_name(kind, &asked).into());
        }
        Ok(self.hand_over(ticket.id, instance, Some(name))?)
    }

    /// Also tells whether the name is a merged one.
    fn server_for_name(&mut self, ticket: Ticket, kind: ListKind) -> Result<(ServerId, bool), Halt> {
        let nameless = || Fault::invalid_params("params.name must be a string");
        if let Some(server) = self.sole_server(ticket.scope) {
            return Ok(self.asked_name(ticket).map(|_| (server, false)).ok_or_else(nameless)?);
        }
        let mut is_waiting = false;
        for at in 0..self.roster.unprefixed.len() {
            let server = self.roster.unprefixed[at];
            let Ok(instance) = self.instance_for(server, ticket.session) else { continue };
            is_waiting |= self.wait_for(instance, Need::List(kind), Some(self.settings.limits.list_wait)).is_err();
            let asked = self.asked_name(ticket).ok_or_else(nameless)?;
            if self.listing(instance, kind).is_some_and(|listing| listing.find(&asked, false).is_some()) {
                return Ok((server, false));
            }
        }
        let asked = self.asked_name(ticket).ok_or_else(nameless)?;
        match naming::split(&asked).and_then(|(prefix, _)| self.roster.prefixes.get(prefix)) {
            Some(server) => Ok((*server, true)),
            None if is_waiting => Err(Halt::Wait),
            None => Err(unknown_name(kind, &asked).into()),
        }
    }

    fn route_completion(&mut self, ticket: Ticket) -> Result<(), Halt> {
        let target = self.param(ticket, Key::Ref).unwrap_or(Json::EMPTY_OBJECT);
        match (target.text("type").as_deref(), target.text("uri").map(Arc::from)) {
            (Some("ref/prompt"), _) => self.route_named(ticket, ListKind::Prompts),
            (Some("ref/resource"), Some(uri)) => self.route_resource(ticket, uri),
            _ => Err(Fault::invalid_params("params.ref must name a prompt or a resource template").into()),
        }
    }

    fn route_resource(&mut self, ticket: Ticket, uri: Arc<str>) -> Result<(), Halt> {
        let instance = self.find_resource(ticket, &uri)?.ok_or_else(|| Fault::unknown_resource(&uri, ticket.era))?;
        Ok(self.hand_over(ticket.id, instance, Some(uri))?)
    }

    /// URIs are never rewritten, since results refer to them. The first server that lists a URI has it; then the first
    /// with a template for it; then the first child that lists its scheme; then the only child with resources.
    pub(super) fn find_resource(&mut self, ticket: Ticket, uri: &str) -> Result<Option<InstanceId>, Halt> {
        const KINDS: [ListKind; 2] = [ListKind::Resources, ListKind::Templates];
        let view = self.view(ticket)?;
        let children: Vec<_> = view.iter().copied().filter(|instance| !self.is_native(*instance)).collect();
        if self.sole_server(ticket.scope).is_some() && !children.is_empty() {
            return Ok(children.first().copied());
        }
        let lists = |instance: &InstanceId| {
            KINDS
                .iter()
                .any(|kind| self.listing(*instance, *kind).is_some_and(|it| it.find(uri.as_bytes(), false).is_some()))
        };
        let has = |engine: &Engine, instance: InstanceId, kind: ListKind, test: &dyn Fn(&str) -> bool| {
            engine
                .listing(instance, kind)
                .is_some_and(|listing| listing.entries().iter().any(|entry| test(&entry.name)))
        };
        let matches =
            |instance: &InstanceId| has(self, *instance, ListKind::Templates, &|it| match_uri(it, uri).is_some());
        if let Some(found) = view.iter().copied().find(lists).or_else(|| view.iter().copied().find(matches)) {
            return Ok(Some(found));
        }
        let needs = KINDS.map(|kind| Need::FreshList(kind, ticket.serial));
        self.wait_for_all(&children, &needs, Some(self.settings.limits.list_wait))?;
        let scheme = uri.find(':').map(|colon| &uri[..=colon]);
        let has_scheme = |instance: &InstanceId| {
            scheme.is_some_and(|scheme| {
                KINDS.iter().any(|kind| has(self, *instance, *kind, &|it| it.starts_with(scheme)))
            })
        };
        let offering: Vec<_> =
            children.into_iter().filter(|instance| self.declares(*instance, &["resources"])).collect();
        Ok(offering.iter().copied().find(has_scheme).or(offering.first().copied().filter(|_| offering.len() == 1)))
    }

    fn set_log_level(&mut self, ticket: Ticket) -> Result<(), Fault> {
        let level = self.param(ticket, Key::Params).and_then(|params| params.get("level")).and_then(LogLevel::parse);
        let level = level.ok_or_else(|| Fault::invalid_params("params.level must be a log level, such as \"info\""))?;
        if let Some(session) = ticket.session.and_then(|session| self.sessions.get_mut(session)) {
            session.log_level = Some(level);
        }
        for instance in self.view(ticket)? {
            if let Some((link, _)) = self.instances.get(instance).and_then(|instance| self.ready_link(instance)) {
                self.raise_verbosity(link, level);
            }
        }
        self.answer_empty(ticket.id);
        Ok(())
    }

    /// Whether a drain must keep `instance` running for this call.
    pub(in crate::engine) fn may_need(&self, call: &Call, id: InstanceId) -> bool {
        let Some(instance) = self.instances.get(id) else { return false };
        match (call.stage, call.server) {
            (Stage::Routing, Some(server)) => server == instance.server,
            (Stage::Routing, None) if call.is_handshake() || matches!(call.method, Method::List(_)) => {
                self.reaches(call.scope, instance.server) && !instance.is_settled()
            }
            (Stage::Routing, None) => self.reaches(call.scope, instance.server),
            _ => call.instance == Some(id),
        }
    }
}

fn check_headers(call: &Call, entry: &Entry) -> Result<(), Fault> {
    let applies = call.method == Method::CallTool && call.era == Era::Modern && call.request.mirrors.over_http;
    if applies { headers::check_params(&call.request, &entry.mirrored) } else { Ok(()) }
}

fn unknown_name(kind: ListKind, name: &[u8]) -> Fault {
    Fault::unknown(if kind == ListKind::Tools { "tool" } else { "prompt" }, name)
}
