//! JSON-RPC batches, which only 2025-03-26 has.

use super::http::Serving;
use super::intake::Origin;
use super::sink::Sink;
use crate::engine::era::Revision;
use crate::engine::fault::Fault;
use crate::engine::{BatchId, Engine};
use crate::wire::keys::Key;
use crate::wire::message::Message;
use crate::wire::salvage::Salvage;

/// A batch is unpacked in one step, so this bounds that step.
const MOST_MESSAGES: usize = 1024;

pub(crate) struct Batch {
    pub sink: Sink,
    unfinished: usize,
    /// The replies so far, each after a comma.
    replies: Vec<u8>,
}

impl Engine {
    pub(in crate::engine) fn take_batch(&mut self, mut origin: Origin, message: &Message) -> Result<(), Fault> {
        let is_stateless = message.mirrors.get(crate::wire::mirrors::Mirror::Session).is_none();
        if let (Sink::Exchange(peer), false) = (origin.sink, is_stateless) {
            origin = Origin::of_session(
                self.session_for_post(peer, origin.scope, message, None)?,
                origin.scope,
                origin.sink,
            );
        }
        if self.profile(origin.session).is_none_or(|profile| profile.revision != Revision::WITH_BATCHES) {
            return Err(Fault::invalid_request("batches exist only in sessions of revision 2025-03-26"));
        }
        let elements: Vec<_> = message.object(Key::Root).elements().take(MOST_MESSAGES + 1).collect();
        if !(1..=MOST_MESSAGES).contains(&elements.len()) {
            return Err(Fault::invalid_request(format!("a batch holds 1 to {MOST_MESSAGES} messages")));
        }
        if let Sink::Exchange(peer) = origin.sink
            && let Some(exchange) = self.exchange(peer)
        {
            exchange.serving = Serving::Batch;
        }
        let batch = self.batches.insert(Batch { sink: origin.sink, unfinished: elements.len(), replies: Vec::new() });
        for element in elements {
            match self.pool.parse(element.0) {
                Ok(message) => self.take_message(Origin { sink: Sink::Batch(batch), ..origin }, message),
                Err(error) => self.refuse(Sink::Batch(batch), None, &Fault::parse_error(error)),
            }
        }
        Ok(())
    }

    /// One message of the batch is done with; if `has_reply`, the draft is its reply.
    pub(in crate::engine) fn end_in_batch(&mut self, id: BatchId, has_reply: bool) {
        let Some(batch) = self.batches.get_mut(id) else { return };
        if has_reply {
            if batch.replies.len() + self.draft.len() > self.settings.limits.message_bytes {
                let fault =
                    Fault::refused(200, "too-large", "the batch's replies are larger than maxMessageBytes allows");
                let reply = Salvage::of(&self.draft.to_vec());
                fault.write(&mut self.draft, reply.id(), &self.settings.name);
            }
            batch.replies.push(b',');
            batch.replies.extend(self.draft.to_vec());
        }
        batch.unfinished -= 1;
        let Some(batch) = (batch.unfinished == 0).then(|| self.batches.remove(id)).flatten() else { return };
        match (batch.replies.get(1..), batch.sink) {
            (Some(replies), sink) => {
                self.draft.clear().raw("[").raw(replies).raw("]");
                self.send_reply(sink, 200);
            }
            (None, Sink::Exchange(peer)) if self.exchange(peer).is_some_and(|it| it.streaming) => self.end_stream(peer),
            (None, sink) => self.acknowledge(sink),
        }
    }
}
