//! Answers `initialize` and `server/discover`. A client's handshake never reaches a child.

use super::route::{Halt, Ticket};
use crate::engine::back::catalog::Hello;
use crate::engine::back::fetch::Need;
use crate::engine::era::{self, Era, Revision, SERVER_INFO_KEY, TASKS_EXTENSION};
use crate::engine::{Engine, InstanceId};
use crate::wire::draft::Draft;
use crate::wire::json::Json;
use std::sync::Arc;
use std::time::Duration;

/// A merged handshake needs nothing from a server but its instructions, so it waits less than a list does.
const MERGED_PATIENCE: Duration = Duration::from_secs(3);

const WITH_LISTS: [&str; 3] = ["tools", "prompts", "resources"];

impl Engine {
    pub(super) fn greet(&mut self, ticket: Ticket) -> Result<(), Halt> {
        let view = self.view(ticket)?;
        let is_sole = self.sole_server(ticket.scope).is_some();
        let patience =
            self.patience(ticket).map(|patience| if is_sole { patience } else { patience.min(MERGED_PATIENCE) });
        self.wait_for_all(&view, &[Need::Hello], patience)?;
        let hello = |id: &InstanceId| {
            let instance = self.instances.get(*id)?;
            Some((self.server_name(Some(instance.server)).to_owned(), instance.catalog.hello.clone()?))
        };
        let hellos: Vec<_> = view.iter().filter_map(hello).collect();
        if is_sole && hellos.is_empty() {
            view.iter().try_for_each(|instance| self.check_not_failing(*instance))?;
        }
        let revision = self.profile(ticket.session).map_or(Revision::NEWEST_LEGACY, |profile| profile.revision);
        let sole = hellos.first().filter(|_| is_sole).map(|(_, hello)| &**hello);
        self.begin_result(ticket.id);
        let info = sole.and_then(|hello| hello.info.as_deref()).unwrap_or(&self.own_info);
        let draft = &mut self.draft;
        match ticket.era {
            Era::Legacy => draft.key("protocolVersion").string(revision.name()).key("serverInfo").raw(info),
            Era::Modern => {
                draft.key("supportedVersions").raw("[").string(Revision::MODERN.name()).raw("]");
                draft.raw(r#","ttlMs":0,"cacheScope":"private""#)
            }
        };
        draft.object_unless_empty("_meta", |draft| {
            draft.members_of(
                sole.and_then(|it| it.result().get("_meta")).unwrap_or(Json::EMPTY_OBJECT),
                &[SERVER_INFO_KEY],
            );
            if ticket.era == Era::Modern {
                draft.key(SERVER_INFO_KEY).raw(info);
            }
        });
        match sole {
            Some(hello) => describe_one(draft, hello, ticket.era),
            None => describe_merged(draft, &hellos, self.settings.instructions.as_deref(), ticket.era),
        }
        self.answer_result(ticket.id);
        ticket.session.into_iter().for_each(|session| self.release_session(session));
        Ok(())
    }

    /// How long after a server's start this client waits for it. A window waits as it would for the command itself,
    /// and a client that is being drained will not ask again.
    pub(super) fn patience(&self, ticket: Ticket) -> Option<Duration> {
        let server = self.sole_server(ticket.scope).and_then(|server| self.servers.get(server));
        let waits_on = server.is_some_and(|server| server.identity.is_some() || self.is_draining());
        (!waits_on).then_some(self.settings.limits.list_wait)
    }
}

fn describe_one(draft: &mut Draft, hello: &Hello, era: Era) {
    const WRITTEN_HERE: [&str; 8] = [
        "protocolVersion",
        "supportedVersions",
        "serverInfo",
        "capabilities",
        "_meta",
        "resultType",
        "ttlMs",
        "cacheScope",
    ];
    let capabilities = hello.capabilities();
    draft.members_of(hello.result(), &WRITTEN_HERE).key("capabilities").raw("{");
    match hello.era == era {
        true => draft.members_of(capabilities, &WITH_LISTS),
        false => era::write_without_tasks(draft, capabilities, &WITH_LISTS),
    };
    // A restart or a reload can change any list, and some clients listen only if they were told that.
    for name in WITH_LISTS {
        if let Some(capability) = capabilities.get(name).filter(|it| it.is_object()) {
            draft.key(name).raw("{").members_of(capability, &["listChanged"]).key("listChanged").raw("true}");
        }
    }
    draft.raw("}");
}

fn describe_merged(draft: &mut Draft, hellos: &[(String, Arc<Hello>)], own_instructions: Option<&str>, era: Era) {
    draft.key("capabilities").raw("{").raw(crate::engine::back::native::CAPABILITIES);
    let find =
        |path: &[&str]| hellos.iter().filter(|(_, it)| it.era == era).find_map(|(_, it)| it.capabilities().at(path));
    if let (Era::Legacy, Some(tasks)) = (era, find(&["tasks"])) {
        draft.key("tasks").raw(tasks.0);
    }
    if let (Era::Modern, Some(tasks)) = (era, find(&["extensions", TASKS_EXTENSION])) {
        draft.key("extensions").raw("{").key(TASKS_EXTENSION).raw(tasks.0).raw("}");
    }
    draft.raw("}");
    let section = |(name, hello): &(String, Arc<Hello>)| {
        let text =
            hello.result().text("instructions").filter(|text| !text.is_empty() && Some(&**text) != own_instructions)?;
        Some(format!("## {name}\n\n{text}"))
    };
    let sections: Vec<_> =
        own_instructions.map(String::from).into_iter().chain(hellos.iter().filter_map(section)).collect();
    if !sections.is_empty() {
        draft.key("instructions").string(&sections.join("\n\n"));
    }
}
