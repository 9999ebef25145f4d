//! The servers that exist, and how a reload changes them.

use super::naming::{self, ToolFilter};
use super::stderr::StderrTail;
use crate::base::settings::{ServerSpec, Sharing};
use crate::engine::calls::Scope;
use crate::engine::fault::quoted;
use crate::engine::report::CallCounts;
use crate::engine::seam::{Changes, ListKind};
use crate::engine::{Engine, InstanceId, ServerId};
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) struct Server {
    pub spec: Arc<ServerSpec>,
    pub filter: ToolFilter,
    pub is_native: bool,
    /// For a server that windows have named: what they must agree on.
    pub identity: Option<[u8; 32]>,
    /// Gone from the config, and here only until its processes are.
    pub removed: bool,
    /// By its owner.
    pub stopped: bool,
    pub instances: Vec<InstanceId>,
    /// The instance for every client that has none of its own.
    pub common: Option<InstanceId>,
    /// It has shown that it is legacy, or that it does not survive being asked.
    pub skips_probe: bool,
    pub saved_catalog: Option<Vec<u8>>,
    pub(super) stderr: StderrTail,
    pub calls: CallCounts,
    pub restarts: u64,
    pub junk_lines: u64,
}

/// The servers of `/mcp`, arranged for routing.
#[derive(Default)]
pub(crate) struct Roster {
    /// The native handlers, then the config's order.
    pub order: Vec<ServerId>,
    pub native: Option<ServerId>,
    /// The server that speaks for `/mcp` itself, if there is nothing to merge it with.
    pub sole: Option<ServerId>,
    pub unprefixed: Vec<ServerId>,
    pub prefixes: HashMap<Box<[u8]>, ServerId>,
    is_configured: bool,
}

impl Engine {
    /// Makes these the child servers: at the start and at each reload. Names are unique. A single server that is not
    /// `prefixed`, with no native handlers beside it, speaks for `/mcp` and stdio itself. `saved_catalog` is asked for
    /// lazy servers; what it returns may be damaged.
    pub fn configure(
        &mut self,
        specs: Vec<ServerSpec>,
        saved_catalog: &dyn Fn(&ServerSpec) -> Option<Vec<u8>>,
    ) -> Changes {
        let mut changes = Changes::default();
        if self.is_stopping() {
            return changes;
        }
        let is_reload = std::mem::replace(&mut self.roster.is_configured, true);
        let is_child = |server: &Server| !server.is_native && server.identity.is_none();
        for id in
            self.servers.select(|it| is_child(it) && !it.removed && specs.iter().all(|spec| spec.name != it.spec.name))
        {
            changes.removed.push(self.server_name(Some(id)).into());
            self.remove_server(id);
        }
        let (mut order, mut renewed) = (Vec::from_iter(self.roster.native), Vec::new());
        for spec in specs {
            let known =
                self.servers.select(|server| is_child(server) && server.spec.name == spec.name).first().copied();
            let current = known.and_then(|id| self.servers.get(id)).filter(|server| !server.removed);
            let (is_new, is_same) = (current.is_none(), current.is_some_and(|server| *server.spec == spec));
            let id = known.unwrap_or_else(|| self.add_server(spec.clone(), None));
            order.push(id);
            if !is_same {
                if is_new { &mut changes.added } else { &mut changes.changed }.push(spec.name.clone());
                let saved = spec.lazy.then(|| saved_catalog(&spec)).flatten();
                self.replace_spec(id, spec, saved);
                renewed.push(id);
            }
        }
        self.arrange(order);
        renewed.into_iter().for_each(|id| self.bring_up(id, is_reload));
        self.wake_waiting();
        changes
    }

    pub(in crate::engine) fn add_server(&mut self, spec: ServerSpec, identity: Option<[u8; 32]>) -> ServerId {
        self.servers.insert(Server {
            filter: ToolFilter::of(&spec),
            spec: Arc::new(spec),
            is_native: false,
            identity,
            removed: false,
            stopped: false,
            instances: Vec::new(),
            common: None,
            skips_probe: false,
            saved_catalog: None,
            stderr: StderrTail::new(self.now),
            calls: CallCounts::default(),
            restarts: 0,
            junk_lines: 0,
        })
    }

    fn replace_spec(&mut self, id: ServerId, spec: ServerSpec, saved_catalog: Option<Vec<u8>>) {
        let Some(server) = self.servers.get_mut(id) else { return };
        let is_shared_alike = (server.spec.sharing == Sharing::PerClient) == (spec.sharing == Sharing::PerClient);
        (server.filter, server.saved_catalog) = (ToolFilter::of(&spec), saved_catalog);
        (server.spec, server.removed, server.skips_probe) = (Arc::new(spec), false, false);
        for instance in server.instances.clone() {
            if is_shared_alike { self.renew_instance(instance) } else { self.remove_instance(instance) }
        }
    }

    /// Makes the instance that is wanted before anyone calls, if one is.
    fn bring_up(&mut self, id: ServerId, is_reload: bool) {
        let Some(server) = self.servers.get(id) else { return };
        let stdio = self.stdio.map(|(_, session)| session);
        let is_on_demand = server.spec.sharing == Sharing::PerClient && stdio.is_none();
        let is_asleep = server.spec.lazy || is_on_demand;
        let instance = (!is_on_demand).then(|| self.instance_for(id, stdio).ok()).flatten();
        if let Some(instance) = instance.and_then(|instance| self.instances.get_mut(instance)) {
            instance.was_missed |= is_reload;
        }
        // Nothing will be read that could show a change, so clients are told to look.
        for kind in
            [ListKind::Tools, ListKind::Prompts, ListKind::Resources].into_iter().filter(|_| is_reload && is_asleep)
        {
            self.announce(kind, |engine, scope, _| engine.reaches(scope, id));
        }
    }

    pub(super) fn arrange(&mut self, order: Vec<ServerId>) {
        let roster = &mut self.roster;
        roster.unprefixed.clear();
        roster.prefixes.clear();
        for (id, server) in order.iter().filter_map(|id| Some((*id, self.servers.get(*id)?))) {
            if !server.spec.prefixed {
                roster.unprefixed.push(id);
                continue;
            }
            for prefix in naming::prefixes(&server.spec.name) {
                if *roster.prefixes.entry(prefix.as_bytes().into()).or_insert(id) != id {
                    log::warn!(
                        "server {} needs the prefix {prefix}, which another has: rename one",
                        quoted(&server.spec.name)
                    );
                }
            }
        }
        roster.sole = roster.unprefixed.first().copied().filter(|_| order.len() == 1);
        roster.order = order;
    }

    fn remove_server(&mut self, id: ServerId) {
        let instances = self.servers.get(id).map(|server| server.instances.clone()).unwrap_or_default();
        for instance in instances {
            let has = |kind: &ListKind| {
                self.instances.get(instance).is_some_and(|it| !it.catalog.list(*kind).entries().is_empty())
            };
            for kind in ListKind::ALL.into_iter().filter(has).collect::<Vec<_>>() {
                self.announce(kind, |engine, scope, session| engine.sees(scope, session, instance));
            }
            self.remove_instance(instance);
        }
        if let Some(server) = self.servers.get_mut(id) {
            server.removed = true;
        }
        self.forget_server_if_unused(id);
    }

    pub(in crate::engine) fn forget_server_if_unused(&mut self, id: ServerId) {
        let Some(server) = self.servers.get(id).filter(|server| server.instances.is_empty()) else { return };
        let sessions = || self.sessions.select(|session| session.scope == Scope::One(id));
        let is_unwanted = server.removed || (server.identity.is_some() && sessions().is_empty());
        if is_unwanted && !self.links.iter().any(|(_, link)| link.server == id) {
            // Their ids stay good, should a server of this name come back.
            let sessions = sessions();
            self.servers.remove(id);
            sessions.into_iter().for_each(|session| self.end_session(session));
        }
    }

    #[inline]
    pub(in crate::engine) fn sole_server(&self, scope: Scope) -> Option<ServerId> {
        match scope {
            Scope::All => self.roster.sole,
            Scope::One(server) => Some(server),
        }
    }

    pub(in crate::engine) fn reaches(&self, scope: Scope, server: ServerId) -> bool {
        match scope {
            Scope::All => self.servers.get(server).is_some_and(|server| server.identity.is_none() && !server.removed),
            Scope::One(own) => own == server,
        }
    }

    /// Our own name stands in where no server is concerned.
    pub(in crate::engine) fn server_name(&self, server: Option<ServerId>) -> &str {
        server.and_then(|server| self.servers.get(server)).map_or(&self.settings.name, |server| &server.spec.name)
    }

    /// A server that has a route. A child hides native handlers of the same name.
    pub(in crate::engine) fn listed_server(&self, name: &str) -> Option<ServerId> {
        self.roster.order.iter().rev().copied().find(|id| self.server_name(Some(*id)) == name)
    }

    /// A child, whether from the config or from a window.
    pub(in crate::engine) fn find_server(&self, name: &str) -> Option<ServerId> {
        self.servers.iter().find(|(_, it)| !it.is_native && !it.removed && it.spec.name == name).map(|(id, _)| id)
    }
}
