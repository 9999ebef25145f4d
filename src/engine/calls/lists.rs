//! Answers the four list requests from the catalogs, in one page.

use super::route::{Halt, Ticket};
use crate::engine::back::catalog::Style;
use crate::engine::back::fetch::Need;
use crate::engine::era::{Era, SERVER_INFO_KEY};
use crate::engine::fault::Fault;
use crate::engine::seam::ListKind;
use crate::engine::{Engine, InstanceId};
use crate::wire::json::Json;
use crate::wire::keys::Key;
use std::collections::HashSet;

impl Engine {
    pub(super) fn answer_list(&mut self, ticket: Ticket, kind: ListKind) -> Result<(), Halt> {
        let cursor = self.param(ticket, Key::Params).and_then(|params| params.get("cursor"));
        if cursor.is_some_and(|cursor| !cursor.is_null() && !cursor.is("")) {
            return Err(Fault::invalid_params("invalid cursor: lists come in one page here").into());
        }
        let view = self.view(ticket)?;
        self.wait_for_all(&view, &[Need::FreshList(kind, ticket.serial)], self.patience(ticket))?;
        let sole = view.first().copied().filter(|_| self.sole_server(ticket.scope).is_some());
        match sole.and_then(|sole| Some((sole, self.instances.get(sole)?.catalog.hello.is_some()))) {
            Some((sole, false)) => self.check_not_failing(sole)?,
            Some((sole, true)) if !self.declares(sole, &[kind.capability()]) => {
                return Err(self.unknown_method(ticket).into());
            }
            _ => {}
        }
        self.begin_result(ticket.id);
        self.draft.key(kind.member()).raw("[");
        self.write_entries(&view, kind, ticket.era, sole.is_none());
        self.draft.raw("]");
        self.write_list_extras(sole, kind, ticket.era);
        self.answer_result(ticket.id);
        Ok(())
    }

    fn write_entries(&mut self, view: &[InstanceId], kind: ListKind, era: Era, is_merged: bool) {
        let catalogs = view.iter().filter_map(|id| self.instances.get(*id)).map(|instance| &instance.catalog);
        let lists: Vec<_> = (catalogs.filter(|catalog| !catalog.list(kind).entries().is_empty()))
            .map(|catalog| (catalog.list(kind), Style { is_merged, era, crosses_eras: catalog.era() != Some(era) }))
            .collect();
        // Prefixed names cannot collide, so their lists go out as ready bytes.
        if lists.len() == 1 || (kind.is_named() && self.roster.unprefixed.is_empty()) {
            for text in lists.iter().map(|(list, style)| list.text(*style)).filter(|text| !text.json().0.is_empty()) {
                self.draft.comma().prepared(text);
            }
            return;
        }
        let mut seen = HashSet::new();
        for (list, style) in lists {
            for entry in list.entries().iter().filter(|entry| seen.insert(&*entry.merged_name)) {
                entry.write(&mut self.draft, style);
            }
        }
    }

    /// What a single server said beside its list, and what a modern result must have.
    fn write_list_extras(&mut self, sole: Option<InstanceId>, kind: ListKind, era: Era) {
        let catalog = sole.and_then(|sole| self.instances.get(sole)).map(|instance| &instance.catalog);
        let extras = catalog.map_or(Json::EMPTY_OBJECT, |catalog| catalog.list(kind).extras());
        self.draft.members_of(extras, &["ttlMs", "cacheScope", "_meta"]);
        let info = catalog.and_then(|catalog| catalog.hello.as_ref()?.info.as_deref()).unwrap_or(&self.own_info);
        self.draft.object_unless_empty("_meta", |draft| {
            draft.members_of(extras.get("_meta").unwrap_or(Json::EMPTY_OBJECT), &[SERVER_INFO_KEY]);
            if era == Era::Modern {
                draft.key(SERVER_INFO_KEY).raw(info);
            }
        });
        if era == Era::Modern {
            self.draft.key("ttlMs").raw(extras.get("ttlMs").map_or(&b"0"[..], |ttl| ttl.0));
            self.draft.key("cacheScope").raw(extras.get("cacheScope").map_or(&br#""private""#[..], |scope| scope.0));
        }
    }
}
