//! Requests that go from a server to a client: elicitation, sampling and roots.

use super::Outcome;
use crate::base::timers::TimerKey;
use crate::engine::era::Era;
use crate::engine::fault::INTERNAL_ERROR;
use crate::engine::front::sink::Urgency;
use crate::engine::front::window::Roots;
use crate::engine::timer::Timer;
use crate::engine::{CallId, Engine, LinkId, SessionId};
use crate::wire::draft::Draft;
use crate::wire::json::Json;
use crate::wire::keys::{Key, Keys};
use crate::wire::message::Message;
use std::collections::BTreeMap;
use std::time::Duration;

/// No person is involved in a window's roots, and its calls wait for them.
const ROOTS_PATIENCE: Duration = Duration::from_secs(5);
/// A server that asks and asks cannot make the table grow past this.
const MOST_QUESTIONS: usize = 8192;

/// Who gets the answer.
pub(crate) enum Asker {
    /// A legacy child, under its own id and progress token.
    Child { link: LinkId, id: Vec<u8>, progress_token: Option<Vec<u8>> },
    /// An entry of a modern server's `inputRequests`, by its key.
    Round { key: Vec<u8> },
    /// We want a window's roots.
    Gateway,
}

pub(crate) struct Question {
    pub id: u64,
    pub asker: Asker,
    /// The session that was sent it as a request. `None` where it goes out as `input_required`.
    pub session: Option<SessionId>,
    pub call: Option<CallId>,
    timer: Option<TimerKey>,
}

pub(crate) enum Answer<'a> {
    Result(Json<'a>),
    /// The client's own error object.
    Error(Json<'a>),
    Failure(&'a str),
}

pub(crate) struct Questions {
    open: BTreeMap<u64, Question>,
    last_id: u64,
}

impl Questions {
    /// Ids start at random, because a session outlives a restart and may still owe an answer to the last run.
    pub fn new(random: [u8; 32]) -> Self {
        Questions {
            open: BTreeMap::new(),
            last_id: u64::from_be_bytes([0, 0, 0, 0, random[0] >> 2, random[1], random[2], random[3]]),
        }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_full(&self) -> bool {
        self.open.len() >= MOST_QUESTIONS
    }

    pub fn any_for(&self, session: SessionId) -> bool {
        self.open.values().any(|question| question.session == Some(session))
    }

    pub fn any_about(&self, call: CallId) -> bool {
        self.open.values().any(|question| question.call == Some(call))
    }

    pub(super) fn add(&mut self, asker: Asker, session: Option<SessionId>, call: Option<CallId>) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id, Question { id: self.last_id, asker, session, call, timer: None });
        self.last_id
    }

    fn select(&self, test: impl Fn(&Question) -> bool) -> Vec<u64> {
        self.open.values().filter(|question| test(question)).map(|question| question.id).collect()
    }
}

/// What a client with these capabilities would have had to declare to be asked this, if it has not.
pub(crate) fn missing_capability(method: Json<'_>, params: Json<'_>, capabilities: Json<'_>) -> Option<&'static str> {
    let has = |path: &[&str]| capabilities.at(path).is_some_and(Json::is_object);
    let is_by_url = params.get("mode").is_some_and(|mode| mode.is("url"));
    let (declared, required) = match &*method.as_str()? {
        "roots/list" => (has(&["roots"]), r#"{"roots":{}}"#),
        "sampling/createMessage" if params.get("tools").is_some_and(Json::is_array) => {
            (has(&["sampling", "tools"]), r#"{"sampling":{"tools":{}}}"#)
        }
        "sampling/createMessage" => (has(&["sampling"]), r#"{"sampling":{}}"#),
        "elicitation/create" if is_by_url => (has(&["elicitation", "url"]), r#"{"elicitation":{"url":{}}}"#),
        "elicitation/create" if has(&["elicitation", "url"]) => {
            (has(&["elicitation", "form"]), r#"{"elicitation":{"form":{}}}"#)
        }
        "elicitation/create" => (has(&["elicitation"]), r#"{"elicitation":{}}"#),
        _ => return None,
    };
    (!declared).then_some(required)
}

impl Engine {
    /// Passes a legacy child's request to the client that it was found to be for.
    pub(in crate::engine) fn relay_question(
        &mut self,
        link: LinkId,
        request: &Message,
        call: Option<CallId>,
        session: Option<SessionId>,
    ) {
        let owned = |key| request.get(key).map(|value: Json<'_>| value.0.to_vec());
        let asker = Asker::Child {
            link,
            id: owned(Key::Id).unwrap_or_default(),
            progress_token: owned(Key::MetaProgressToken),
        };
        let is_mute = session.and_then(|session| self.sessions.get(session)).is_some_and(|session| session.is_mute);
        let modern_call = call.filter(|call| self.calls.get(*call).is_some_and(|call| call.era == Era::Modern));
        let legacy = self.profile(session).filter(|profile| profile.revision.era() == Era::Legacy);
        let refusal = match (modern_call, session.zip(legacy)) {
            _ if is_mute => "the client has closed its input".into(),
            _ if self.questions.is_full() => "too many questions are open".into(),
            (Some(call), _) => return self.gather_question(call, asker, request),
            (None, None) => "a stateless client can be asked only during a call".into(),
            (None, Some((session, profile))) => {
                let capabilities = profile.capabilities_for(Era::Legacy);
                match missing_capability(request.object(Key::Method), request.object(Key::Params), capabilities) {
                    Some(required) => format!("the client has not declared the capability {required}"),
                    None => {
                        return self.ask_client(asker, session, call, |draft, number| {
                            draft.envelope(request).key("id").number(number).key("method").value(request, Key::Method);
                            if request.has_value(Key::Params) {
                                draft.key("params").value(request, Key::Params);
                            }
                            draft.raw("}");
                        });
                    }
                }
            }
        };
        self.tell_asker(asker, None, None, Answer::Failure(&refusal));
    }

    /// Sends a legacy client the request that `write` writes under the id it is given.
    pub(in crate::engine) fn ask_client(
        &mut self,
        asker: Asker,
        session: SessionId,
        call: Option<CallId>,
        write: impl FnOnce(&mut Draft, u64),
    ) {
        let patience =
            if matches!(asker, Asker::Gateway) { ROOTS_PATIENCE } else { self.settings.limits.question_timeout };
        let id = self.questions.add(asker, Some(session), call);
        if let Some(question) = self.questions.open.get_mut(&id) {
            self.timers.set(&mut question.timer, self.now + patience, Timer::Question(id));
        }
        call.and_then(|call| self.calls.get_mut(call)).map(super::Call::bridge);
        write(&mut self.draft, id);
        let Some(is_mute) = self.sessions.get(session).map(|session| session.is_mute) else { return };
        // A question outside any call often comes just before the client opens its stream.
        let urgency = if call.is_some() { Urgency::Essential } else { Urgency::Change };
        if is_mute || !(self.send_to_owner(call, Some(session), urgency) || call.is_none()) {
            self.answer_question(id, Answer::Failure("the client has no open stream, or cannot answer on it"));
        }
    }

    pub(in crate::engine) fn take_answer(&mut self, session: SessionId, answer: &Message) {
        let id = answer.get(Key::Id).and_then(Json::as_u64);
        let Some(id) = id.filter(|id| self.questions.open.get(id).is_some_and(|it| it.session == Some(session))) else {
            return;
        };
        match answer.has_value(Key::Error) {
            true => self.answer_question(id, Answer::Error(answer.object(Key::Error))),
            false => self.answer_question(id, Answer::Result(answer.object(Key::Result))),
        }
    }

    fn remove_question(&mut self, id: u64) -> Option<Question> {
        let mut question = self.questions.open.remove(&id)?;
        self.timers.clear(&mut question.timer);
        if let Some(call) = question.call.and_then(|call| self.calls.get_mut(call)) {
            call.last_progress = self.now;
            call.bridge().park.forget(id);
        }
        Some(question)
    }

    pub(super) fn answer_question(&mut self, id: u64, answer: Answer<'_>) {
        if let Some(question) = self.remove_question(id) {
            self.tell_asker(question.asker, question.session, question.call, answer);
        }
    }

    pub(super) fn tell_asker(
        &mut self,
        asker: Asker,
        session: Option<SessionId>,
        call: Option<CallId>,
        answer: Answer<'_>,
    ) {
        match (asker, session, call) {
            (Asker::Child { link, id, .. }, ..) => self.answer_child(link, Json(&id), answer),
            (Asker::Round { key }, _, Some(call)) => self.take_round_answer(call, &key, answer),
            (Asker::Gateway, Some(session), _) => match answer {
                Answer::Result(roots) => self.settle_roots(session, Roots(Some(roots.0.to_vec()))),
                Answer::Error(_) | Answer::Failure(_) => self.settle_roots(session, Roots::default()),
            },
            (Asker::Round { .. } | Asker::Gateway, ..) => {}
        }
    }

    pub(in crate::engine) fn answer_child(&mut self, link: LinkId, id: Json<'_>, answer: Answer<'_>) {
        let draft = self.draft.response(Some(id));
        match answer {
            Answer::Result(result) => draft.key("result").raw(result.0),
            Answer::Error(error) => draft.key("error").raw(error.0),
            Answer::Failure(why) => {
                draft.key("error").raw("{").key("code").number(INTERNAL_ERROR).key("message").string(why).raw("}")
            }
        }
        .raw("}");
        self.send_to_child(link);
    }

    /// Takes a question back, and tells its client that no answer is wanted.
    fn withdraw_question(&mut self, id: u64) -> Option<Question> {
        let question = self.remove_question(id)?;
        if question.session.is_some() {
            self.draft.request(None, "notifications/cancelled").key("requestId").number(id).raw("}}");
            self.send_to_owner(question.call, question.session, Urgency::Essential);
        }
        Some(question)
    }

    /// Ends questions whose asker no longer waits.
    pub(in crate::engine) fn forget_questions(&mut self, test: impl Fn(&Question) -> bool) {
        for id in self.questions.select(test) {
            self.withdraw_question(id);
        }
    }

    /// Ends questions that their client will not answer.
    pub(in crate::engine) fn fail_questions(&mut self, test: impl Fn(&Question) -> bool, why: &str) {
        for id in self.questions.select(test) {
            if let Some(question) = self.withdraw_question(id) {
                self.tell_asker(question.asker, question.session, question.call, Answer::Failure(why));
            }
        }
    }

    /// A question that a session already has may outlive a call that ended well, as it would without a gateway.
    pub(super) fn end_questions_of(&mut self, call: CallId, outcome: Outcome) {
        let ends = |it: &Question| it.call == Some(call) && (it.session.is_none() || outcome != Outcome::Ok);
        self.fail_questions(ends, "the call that this was asked in has ended");
    }

    pub(in crate::engine) fn question_timeout(&mut self, id: u64) {
        self.fail_questions(|question| question.id == id, "the client did not answer within questionTimeoutSeconds");
    }

    /// A client's progress on a child's request, which carries that child's own token.
    pub(in crate::engine) fn relay_answer_progress(&mut self, session: SessionId, progress: &Message) {
        let token = progress.get(Key::ProgressToken);
        let asked = self.questions.open.values().filter(|question| question.session == Some(session));
        let link = asked.into_iter().find_map(|question| match &question.asker {
            Asker::Child { link, progress_token: Some(own), .. } if token?.same_id(Json(own)) => Some(*link),
            _ => None,
        });
        if let Some(link) = link {
            self.draft.clear().raw("{").members(progress, Key::Root, Keys::NONE).raw("}");
            self.send_to_child(link);
        }
    }
}
