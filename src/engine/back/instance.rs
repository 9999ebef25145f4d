//! Which instance of a server a client gets, and when one is made and removed.

use super::catalog::Catalog;
use crate::base::settings::Sharing;
use crate::base::timers::TimerKey;
use crate::engine::calls::Scope;
use crate::engine::calls::questions::Answer;
use crate::engine::calls::queue::FairQueue;
use crate::engine::calls::subscriptions::Subscriber;
use crate::engine::era::Profile;
use crate::engine::fault::Fault;
use crate::engine::front::window::{Roots, Window};
use crate::engine::timer::Timer;
use crate::engine::{Engine, InstanceId, LinkId, ServerId, SessionId};
use crate::wire::draft::Draft;
use crate::wire::json::Json;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(crate) use super::supervisor::State;

/// How long a window's server stays for the next window. A client that restarts is back within this.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Everyone,
    OneClient,
    /// Windows with the same capabilities and roots.
    Windows,
}

pub(crate) struct Instance {
    pub server: ServerId,
    pub audience: Audience,
    /// Empty where it is for everyone.
    pub clients: Vec<SessionId>,
    /// The client that its processes are introduced to, once that has said who it is.
    pub profile: Option<Profile>,
    /// Its windows', once one is bound to it.
    pub roots: Option<Roots>,

    pub state: State,
    pub link: Option<LinkId>,
    /// When the current attempt began.
    pub started: Instant,
    /// In a row.
    pub failures: u32,
    /// Why it last went down, until it is up again.
    pub cause: Option<String>,
    pub has_settled_once: bool,
    pub(super) timer: Option<TimerKey>,

    pub catalog: Catalog,
    /// A client was answered without it, so even its first lists are news.
    pub was_missed: bool,
    pub(super) refetch_timer: Option<TimerKey>,

    pub queue: FairQueue,
    pub subscribers: BTreeMap<String, Vec<Subscriber>>,
    pub last_used: Instant,
    pub(super) unused_timer: Option<TimerKey>,
}

impl Instance {
    pub fn subscribed_by(&self, subscriber: Subscriber) -> Vec<String> {
        self.subscribers.iter().filter(|(_, all)| all.contains(&subscriber)).map(|(uri, _)| uri.clone()).collect()
    }
}

impl Engine {
    /// The session, if it gets an instance of this server other than the common one.
    fn owner_of_instance(&self, server: ServerId, session: Option<SessionId>) -> Option<SessionId> {
        let server = self.servers.get(server).filter(|server| !server.is_native)?;
        let is_stdio = self.stdio.is_some_and(|(_, stdio)| session == Some(stdio));
        session.filter(|_| is_stdio || server.identity.is_some() || server.spec.sharing == Sharing::PerClient)
    }

    /// Whether this client's calls to the instance's server go to this instance.
    pub(in crate::engine) fn sees(&self, scope: Scope, session: Option<SessionId>, id: InstanceId) -> bool {
        let Some(instance) = self.instances.get(id).filter(|instance| self.reaches(scope, instance.server)) else {
            return false;
        };
        match self.owner_of_instance(instance.server, session) {
            Some(session) => instance.clients.contains(&session),
            None => instance.audience == Audience::Everyone,
        }
    }

    #[inline]
    pub(in crate::engine) fn instance_for(
        &mut self,
        server: ServerId,
        session: Option<SessionId>,
    ) -> Result<InstanceId, Fault> {
        let owner = self.owner_of_instance(server, session);
        let existing = match owner.and_then(|owner| self.sessions.get(owner)) {
            Some(session) => session.instances.iter().find(|(own, _)| *own == server).map(|(_, instance)| *instance),
            None => self.servers.get(server).and_then(|server| server.common),
        };
        existing.map_or_else(|| self.provide_instance(server, owner), Ok)
    }

    #[cold]
    fn provide_instance(&mut self, server: ServerId, owner: Option<SessionId>) -> Result<InstanceId, Fault> {
        let Some((owner, session)) = owner.and_then(|owner| Some((owner, self.sessions.get(owner)?))) else {
            return self.add_instance(server, Audience::Everyone, None);
        };
        let profile = session.profile.clone();
        let (audience, roots) = match &session.window {
            None => (Audience::OneClient, None),
            Some(Window::Rooted(roots)) => (Audience::Windows, Some(roots.clone())),
            Some(Window::RootsUnknown | Window::AskedForRoots) => (Audience::Windows, None),
        };
        let alike = profile.as_ref().filter(|_| audience == Audience::Windows);
        let id = match alike.and_then(|profile| self.instance_like(server, profile, roots.as_ref())) {
            Some(id) => id,
            None => self.add_instance(server, audience, profile)?,
        };
        if let (Some(instance), Some(session)) = (self.instances.get_mut(id), self.sessions.get_mut(owner))
            && (audience == Audience::OneClient || roots.is_some())
        {
            instance.clients.push(owner);
            session.instances.push((server, id));
            if let Some(roots) = roots.filter(|_| instance.roots.is_none()) {
                self.give_roots(id, roots);
            }
        }
        Ok(id)
    }

    pub(super) fn add_instance(
        &mut self,
        of: ServerId,
        audience: Audience,
        profile: Option<Profile>,
    ) -> Result<InstanceId, Fault> {
        self.make_room(of)?;
        let gone = Fault::of_server(self.server_name(Some(of)), "server-unavailable", "is no longer configured");
        let server = self.servers.get_mut(of).filter(|server| !server.removed).ok_or(gone)?;
        let id = self.instances.insert(Instance {
            server: of,
            audience,
            clients: Vec::new(),
            profile,
            roots: None,
            state: if server.stopped { State::Stopped } else { State::Idle },
            link: None,
            started: self.now,
            failures: 0,
            cause: None,
            has_settled_once: false,
            timer: None,
            catalog: server.saved_catalog.as_ref().and_then(|saved| Catalog::load(saved, server)).unwrap_or_default(),
            was_missed: false,
            refetch_timer: None,
            queue: FairQueue::default(),
            subscribers: BTreeMap::new(),
            last_used: self.now,
            unused_timer: None,
        });
        server.instances.push(id);
        server.common = server.common.or((audience == Audience::Everyone).then_some(id));
        if !server.spec.lazy && !server.is_native {
            self.wake(id);
        }
        self.watch_use(id);
        Ok(id)
    }

    /// Most clients never end their session, so at the limit the process of the one longest gone makes way.
    fn make_room(&mut self, id: ServerId) -> Result<(), Fault> {
        let limit = self.settings.limits.processes_per_server;
        let Some(server) = self.servers.get(id).filter(|server| server.instances.len() >= limit) else { return Ok(()) };
        let is_away = |session: &SessionId| self.sessions.get(*session).is_none_or(|session| self.is_away(session));
        let own = server.instances.iter().filter_map(|id| Some((*id, self.instances.get(*id)?)));
        let unused = own.filter(|(_, it)| it.audience != Audience::Everyone && it.clients.iter().all(is_away));
        let full =
            || Fault::of_server(&server.spec.name, "busy", "has as many processes as maxProcessesPerServer allows");
        let oldest = unused.min_by_key(|(_, instance)| instance.last_used).map(|(id, _)| id).ok_or_else(full)?;
        self.remove_instance(oldest);
        Ok(())
    }

    pub(in crate::engine) fn release_instance(&mut self, id: InstanceId, session: SessionId) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        instance.clients.retain(|client| *client != session);
        instance.last_used = self.now;
        match instance.audience {
            Audience::OneClient => self.remove_instance(id),
            Audience::Windows | Audience::Everyone => self.watch_use(id),
        }
    }

    /// Its process finishes the calls that it has, and then stops.
    pub(in crate::engine) fn remove_instance(&mut self, id: InstanceId) {
        self.fail_queued(id, "server-unavailable", "was removed before it got the call");
        let Some(mut instance) = self.instances.remove(id) else { return };
        for timer in [&mut instance.timer, &mut instance.refetch_timer, &mut instance.unused_timer] {
            self.timers.clear(timer);
        }
        for session in instance.clients {
            self.sessions
                .get_mut(session)
                .into_iter()
                .for_each(|session| session.instances.retain(|(_, own)| *own != id));
        }
        if let Some(server) = self.servers.get_mut(instance.server) {
            server.instances.retain(|own| *own != id);
            server.common.take_if(|common| *common == id);
        }
        self.tasks.forget_instance(id);
        instance.link.into_iter().for_each(|link| self.retire_link(link));
        self.wake_waiting();
    }

    /// How long after its last use an instance is removed or put to sleep, as it is now.
    fn unused_limit(&self, instance: &Instance) -> Option<Duration> {
        match instance.audience {
            Audience::Windows if instance.clients.is_empty() => Some(LINGER),
            _ => self.servers.get(instance.server)?.spec.idle_stop.filter(|_| instance.state == State::Ready),
        }
    }

    pub(super) fn watch_use(&mut self, id: InstanceId) {
        let limit = self.instances.get(id).and_then(|instance| self.unused_limit(instance));
        if let (Some(limit), Some(instance)) = (limit, self.instances.get_mut(id)) {
            self.timers.set(&mut instance.unused_timer, instance.last_used + limit, Timer::Unused(id));
        }
    }

    pub(in crate::engine) fn unused_timeout(&mut self, id: InstanceId) {
        let Some((instance, limit)) = self.instances.get(id).and_then(|it| Some((it, self.unused_limit(it)?))) else {
            return;
        };
        let (server, is_deserted) =
            (instance.server, instance.audience == Audience::Windows && instance.clients.is_empty());
        let is_wanted = !instance.subscribers.is_empty()
            || self.calls.iter().any(|(_, call)| self.may_need(call, id) && (!is_deserted || call.is_handshake()));
        if !is_wanted && instance.last_used + limit <= self.now {
            if is_deserted {
                self.remove_instance(id)
            } else {
                self.put_to_sleep(id)
            }
            return self.forget_server_if_unused(server);
        }
        if let Some(instance) = self.instances.get_mut(id).filter(|_| is_wanted) {
            instance.last_used = self.now + Duration::from_millis(1);
        }
        self.watch_use(id);
    }

    /// The client of an instance of its own has said who it is, or is no longer who it said.
    pub(in crate::engine) fn introduce_client(&mut self, id: InstanceId, profile: Profile) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        match (instance.profile.replace(profile), instance.link) {
            (None, Some(link)) => self.begin_handshake(link),
            (Some(_), _) if instance.state != State::Idle => {
                instance.catalog = Catalog::default();
                self.renew_instance(id);
            }
            _ => {}
        }
    }

    /// Gives an instance for windows their roots, and tells its process.
    pub(in crate::engine) fn give_roots(&mut self, id: InstanceId, roots: Roots) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        let had_others = instance.roots.replace(roots).is_some();
        let Some(link) = instance.link else { return };
        let asked = self.links.get_mut(link).map(|link| std::mem::take(&mut link.roots_requests)).unwrap_or_default();
        asked.iter().for_each(|request| self.answer_window_roots(link, id, Json(request)));
        if had_others && self.links.get(link).and_then(|link| link.era()) == Some(crate::engine::era::Era::Legacy) {
            self.draft.request(None, "notifications/roots/list_changed").raw("}}");
            self.send_to_child(link);
        }
    }

    pub(super) fn answer_window_roots(&mut self, link: LinkId, id: InstanceId, request: Json<'_>) {
        /// A server asks once or twice. This only bounds one that never stops.
        const MOST_HELD: usize = 64;
        match (self.instances.get(id).and_then(|instance| instance.roots.clone()), self.links.get_mut(link)) {
            (Some(Roots(Some(roots))), _) => self.answer_child(link, request, Answer::Result(Json(&roots))),
            (None, Some(child)) if child.roots_requests.len() < MOST_HELD => {
                child.roots_requests.push(request.0.to_vec())
            }
            _ => self.answer_child(link, request, Answer::Failure("the client has given no roots")),
        }
    }

    /// The result of `roots/list` from the config, unless the instance's own client has roots to give.
    pub(in crate::engine) fn configured_roots(&self, id: InstanceId) -> Option<Vec<u8>> {
        let instance = self.instances.get(id)?;
        let client_has_roots =
            instance.profile.as_ref().is_some_and(|it| Json(&it.capabilities).get("roots").is_some());
        let roots = Some(&self.servers.get(instance.server)?.spec.roots)
            .filter(|roots| !roots.is_empty() && !client_has_roots)?;
        let mut draft = Draft::default();
        draft.raw(r#"{"roots":["#);
        for uri in roots {
            draft.comma().raw("{").key("uri").string(uri).raw("}");
        }
        Some(draft.raw("]}").to_vec())
    }

    pub(in crate::engine) fn is_native(&self, id: InstanceId) -> bool {
        self.instances.get(id).is_some_and(|instance| self.roster.native == Some(instance.server))
    }

    pub(in crate::engine) fn declares(&self, id: InstanceId, capability: &[&str]) -> bool {
        self.instances.get(id).and_then(|it| it.catalog.hello.as_ref()).is_some_and(|hello| hello.declares(capability))
    }
}
