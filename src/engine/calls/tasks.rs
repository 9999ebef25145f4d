//! Tasks pass through within an era. This remembers whose each one is and where it runs, so nobody reaches another's.

use super::Call;
use super::relay::write_progress;
use super::route::Ticket;
use crate::engine::era::Era;
use crate::engine::fault::Fault;
use crate::engine::front::sink::Urgency;
use crate::engine::method::Method;
use crate::engine::{CallId, Engine, InstanceId, SessionId};
use crate::wire::json::Json;
use crate::wire::keys::Key;
use crate::wire::message::Message;
use std::collections::VecDeque;

/// Past this, the oldest task is forgotten.
const MOST_TASKS: usize = 4096;
const MOST_ID_BYTES: usize = 1024;

struct Task {
    id: String,
    /// `None` for stateless HTTP clients, whose tasks belong to whoever knows the id.
    session: Option<SessionId>,
    instance: InstanceId,
    /// The progress token that the server was given, and the client's own. In the legacy era they last as long as the task.
    tokens: Option<(u64, Vec<u8>)>,
}

/// The newest first.
#[derive(Default)]
pub(crate) struct Tasks(VecDeque<Task>);

impl Tasks {
    fn instance_of(&self, id: &str, session: Option<SessionId>) -> Option<InstanceId> {
        self.0.iter().find(|task| task.session == session && task.id == id).map(|task| task.instance)
    }

    pub fn session_of(&self, id: &str, instance: InstanceId) -> Option<SessionId> {
        self.0.iter().find(|task| task.instance == instance && task.id == id)?.session
    }

    pub fn forget_session(&mut self, session: SessionId) {
        self.0.retain(|task| task.session != Some(session));
    }

    /// A new process may give the same ids to other clients' tasks.
    pub fn forget_instance(&mut self, instance: InstanceId) {
        self.0.retain(|task| task.instance != instance);
    }
}

impl Engine {
    /// Binds the task that a reply has created, if it has.
    #[inline]
    pub(super) fn note_task(&mut self, id: CallId, reply: &Message, era: Era) -> Result<(), Fault> {
        let creates = |call: &&Call| call.era == era && call.method.subject().is_some();
        let task = reply.get(Key::Task).and_then(|task| task.get("taskId")).or(reply.get(Key::TaskId));
        let Some(task) = task.and_then(Json::as_str).filter(|task| task.len() <= MOST_ID_BYTES) else { return Ok(()) };
        let Some((call, instance)) = self.calls.get(id).filter(creates).and_then(|call| Some((call, call.instance?)))
        else {
            return Ok(());
        };
        // An ordinary result may happen to have a member of that name.
        if !call.request.has(Key::Task) && !reply.get(Key::ResultType).is_some_and(|kind| kind.is("task")) {
            return Ok(());
        }
        if self.tasks.instance_of(&task, call.session).is_some_and(|other| other != instance) {
            let cause = "gave its task an id that another server's task has";
            return Err(Fault::of_server(self.server_name(call.server), "invalid-reply", cause));
        }
        self.tasks.0.retain(|known| known.instance != instance || known.id != task);
        self.tasks.0.truncate(MOST_TASKS - 1);
        let token = call
            .request
            .get(Key::MetaProgressToken)
            .filter(|token| era == Era::Legacy && token.0.len() <= MOST_ID_BYTES);
        let tokens = reply.get(Key::Id).and_then(Json::as_u64).zip(token.map(|token| token.0.to_vec()));
        self.tasks.0.push_front(Task { id: task.into(), session: call.session, instance, tokens });
        Ok(())
    }

    /// Progress under the token of a call that has ended by creating a task.
    pub(in crate::engine) fn relay_task_progress(&mut self, instance: InstanceId, number: u64, progress: &Message) {
        let mut tasks = self.tasks.0.iter().filter(|task| task.instance == instance);
        let found = tasks.find_map(|task| task.session.zip(task.tokens.as_ref().filter(|(own, _)| *own == number)));
        if let Some((session, (_, token))) = found {
            write_progress(&mut self.draft, progress, Json(token));
            self.send_to_session(session, Urgency::Log);
        }
    }

    pub(super) fn route_task(&mut self, ticket: Ticket) -> Result<(), Fault> {
        let id = self.text_param(ticket, Key::TaskId, "taskId")?;
        let reachable =
            |it: &InstanceId| self.instances.get(*it).is_some_and(|it| self.reaches(ticket.scope, it.server));
        let instance = self.tasks.instance_of(&id, ticket.session).filter(reachable);
        self.hand_over(ticket.id, instance.ok_or_else(|| Fault::unknown("task", &*id))?, None)
    }

    /// The instances that run tasks of this session, in a fixed order.
    fn instances_with_tasks(&self, session: Option<SessionId>) -> Vec<InstanceId> {
        let mut instances = Vec::new();
        for task in self.tasks.0.iter().filter(|task| task.session == session) {
            if let Err(place) = instances.binary_search(&task.instance) {
                instances.insert(place, task.instance);
            }
        }
        instances
    }

    /// The servers are listed one after another. A cursor is a server's place, then `:` and its own cursor if it has one.
    pub(super) fn route_task_list(&mut self, ticket: Ticket) -> Result<(), Fault> {
        let cursor =
            self.param(ticket, Key::Params).and_then(|params| params.text("cursor")).unwrap_or("0".into()).into_owned();
        let (place, own) = cursor.split_once(':').map_or((&*cursor, None), |(place, own)| (place, Some(own)));
        let place: usize = place.parse().map_err(|_| Fault::invalid_params("invalid cursor"))?;
        let Some(instance) = self.instances_with_tasks(ticket.session).get(place).copied() else {
            self.begin_result(ticket.id);
            self.draft.key("tasks").raw("[]");
            self.answer_result(ticket.id);
            return Ok(());
        };
        let Some(call) = self.calls.get_mut(ticket.id) else { return Ok(()) };
        self.draft.response(call.request.id()).key("method").string(Method::ListTasks.name()).key("params").raw("{");
        self.draft.members_of(call.request.object(Key::Params), &["cursor"]);
        own.into_iter().fold(&mut self.draft, |draft, own| draft.key("cursor").string(own)).raw("}}");
        let request = self.pool.parse(&self.draft.to_vec()).map_err(Fault::parse_error)?;
        self.stats.input_bytes = self.stats.input_bytes + request.len() - call.request.len();
        call.request = request;
        self.hand_over(ticket.id, instance, None)
    }

    pub(super) fn write_task_list(&mut self, id: CallId, result: Json<'_>) {
        self.begin_result(id);
        let Some((session, instance)) = self.calls.get(id).and_then(|call| Some((call.session, call.instance?))) else {
            return;
        };
        let is_own =
            |task: &Json<'_>| task.text("taskId").is_some_and(|id| self.tasks.session_of(&id, instance) == session);
        self.draft.key("tasks").raw("[");
        for task in result.get("tasks").into_iter().flat_map(Json::elements).filter(is_own) {
            self.draft.comma().raw(task.0);
        }
        self.draft.raw("]");
        let instances = self.instances_with_tasks(session);
        let place = instances.iter().position(|other| *other == instance).unwrap_or(instances.len());
        let next = result.text("nextCursor").map(|own| format!("{place}:{own}"));
        if let Some(next) = next.or((place + 1 < instances.len()).then(|| (place + 1).to_string())) {
            self.draft.key("nextCursor").string(&next);
        }
        self.draft.raw("}}");
    }
}
