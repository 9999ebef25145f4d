//! The requests that we make of a child for ourselves, and the state that they keep it in.

use super::instance::Audience;
use crate::base::timers::TimerKey;
use crate::engine::era::{self, Era, LogLevel};
use crate::engine::seam::ListKind;
use crate::engine::timer::Timer;
use crate::engine::{Engine, InstanceId, LinkId};
use crate::wire::draft::Draft;
use crate::wire::keys::Key;
use crate::wire::message::Message;
use std::time::Duration;

/// Before a listen that the child has ended is opened again, so that one which ends them all causes no spin.
const RELISTEN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Errand {
    /// `initialize` or `server/discover`.
    Opening(Era),
    List(ListKind),
    Listen,
    /// Nothing depends on its answer, so it is not remembered.
    Aside,
}

/// A modern child's `subscriptions/listen`. A filter cannot be edited, so a new listen replaces the old.
#[derive(Default)]
pub(super) struct Listens {
    newest: Option<u64>,
    /// Only this one's updates are passed on, so that none comes twice while two overlap.
    pub acknowledged: Option<u64>,
    pub timer: Option<TimerKey>,
}

impl Engine {
    /// `fill` adds to the params.
    pub(super) fn send_errand(&mut self, id: LinkId, errand: Errand, method: &str, fill: impl FnOnce(&mut Draft)) {
        let number = self.next_serial();
        let Some(link) = self.links.get_mut(id) else { return };
        fill(self.draft.request(Some(number), method));
        if matches!((errand, link.era()), (Errand::Opening(Era::Modern), _) | (_, Some(Era::Modern))) {
            let profile = self.instances.get(link.instance).and_then(|instance| instance.profile.as_ref());
            era::write_modern_meta(self.draft.key("_meta").raw("{"), profile, &self.own_info).raw("}");
        }
        self.draft.raw("}}");
        if !matches!(errand, Errand::Aside) {
            link.errands.insert(number, errand);
        }
        self.send_to_child(id);
    }

    /// `reply` is `None` where it could not be read.
    pub(super) fn end_errand(&mut self, id: LinkId, number: u64, reply: Option<&Message>) {
        let Some(link) = self.links.get_mut(id) else { return };
        let instance = link.instance;
        match link.errands.remove(&number) {
            Some(Errand::Opening(era)) => self.take_opening(id, era, reply),
            Some(Errand::List(kind)) => self.take_page(id, instance, kind, reply),
            // A child that refuses a listen would refuse the next as well.
            Some(Errand::Listen) if reply.is_none_or(|reply| !reply.has_value(Key::Error)) => {
                self.listen_ended(id, number)
            }
            Some(Errand::Listen | Errand::Aside) | None => {}
        }
    }

    /// A legacy child has one level for all, so it gets the most verbose that anyone wants.
    pub(in crate::engine) fn raise_verbosity(&mut self, id: LinkId, level: LogLevel) {
        // Clients that have set no level must not lose lines because another has set a high one.
        let instance = self.links.get(id).and_then(|link| self.instances.get(link.instance));
        let is_own = instance.is_some_and(|instance| instance.audience == Audience::OneClient);
        let level = if is_own { level } else { level.min(LogLevel::INFO) };
        let is_quieter =
            |link: &&super::link::Link| link.era() == Some(Era::Legacy) && link.log_level.is_none_or(|own| level < own);
        if self.links.get(id).filter(is_quieter).is_some_and(|link| self.declares(link.instance, &["logging"])) {
            self.links.get_mut(id).into_iter().for_each(|link| link.log_level = Some(level));
            self.send_errand(id, Errand::Aside, "logging/setLevel", |draft| {
                draft.key("level").string(level.name());
            });
        }
    }

    pub(in crate::engine) fn sync_subscriptions(&mut self, id: InstanceId) {
        let Some(instance) = self.instances.get(id) else { return };
        let Some((link, era)) = self.ready_link(instance) else { return };
        let Some(child) = self.links.get_mut(link) else { return };
        let is_wanted = |uri: &String, _: &mut bool| instance.subscribers.contains_key(uri);
        let dropped: Vec<_> = child.subscribed.keys().filter(|uri| !is_wanted(uri, &mut true)).cloned().collect();
        let added: Vec<_> =
            instance.subscribers.keys().filter(|uri| !child.subscribed.contains_key(*uri)).cloned().collect();
        child.subscribed.retain(is_wanted);
        child.subscribed.extend(added.iter().map(|uri| (uri.clone(), true)));
        if era == Era::Modern {
            if child.listens.newest.is_none() || !dropped.is_empty() || !added.is_empty() {
                self.relisten(link);
            }
            return;
        }
        for (method, uris) in [("resources/unsubscribe", dropped), ("resources/subscribe", added)] {
            for uri in uris {
                self.send_errand(link, Errand::Aside, method, |draft| {
                    draft.key("uri").string(&uri);
                });
            }
        }
    }

    pub(in crate::engine) fn relisten(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        let announced = [ListKind::Tools, ListKind::Prompts, ListKind::Resources].into_iter();
        let kinds: Vec<_> =
            announced.filter(|kind| self.declares(link.instance, &[kind.capability(), "listChanged"])).collect();
        let uris: Vec<_> = link.subscribed.keys().cloned().collect();
        if kinds.is_empty() && uris.is_empty() {
            return self.cancel_listens(id, u64::MAX);
        }
        self.send_errand(id, Errand::Listen, "subscriptions/listen", |draft| {
            draft.key("notifications").raw("{");
            kinds.iter().fold(&mut *draft, |draft, kind| draft.key(&kind.filter()).raw("true"));
            if !uris.is_empty() {
                uris.iter()
                    .fold(draft.key("resourceSubscriptions").raw("["), |draft, uri| draft.comma().string(uri))
                    .raw("]");
            }
            draft.raw("}");
        });
        let Some(link) = self.links.get_mut(id) else { return };
        link.listens.newest = Some(self.serial);
        let (instance, follows_gap) = (link.instance, link.listens.timer.is_some());
        self.timers.clear(&mut link.listens.timer);
        for kind in kinds.into_iter().filter(|_| follows_gap) {
            self.mark_stale(instance, kind.capability().as_bytes());
        }
    }

    pub(super) fn listen_acknowledged(&mut self, id: LinkId, number: u64) {
        if let Some(link) =
            self.links.get_mut(id).filter(|link| matches!(link.errands.get(&number), Some(Errand::Listen)))
        {
            link.listens.acknowledged = Some(number);
            self.cancel_listens(id, number);
        }
    }

    fn cancel_listens(&mut self, id: LinkId, before: u64) {
        let Some(link) = self.links.get_mut(id) else { return };
        let listens = link.errands.range(..before).filter(|(_, errand)| matches!(errand, Errand::Listen));
        let older: Vec<_> = listens.map(|(number, _)| *number).collect();
        link.errands.retain(|number, _| !older.contains(number));
        older.into_iter().for_each(|number| self.send_cancellation(id, number));
    }

    pub(super) fn listen_ended(&mut self, id: LinkId, number: u64) {
        if let Some(link) = self.links.get_mut(id).filter(|link| link.is_open() && link.listens.newest == Some(number))
        {
            link.errands.remove(&number);
            self.timers.set(&mut link.listens.timer, self.now + RELISTEN_PAUSE, Timer::Relisten(id));
        }
    }
}
