//! All protocol logic, free of I/O and of the system's clock.
//!
//! In each turn the driver calls `set_time`, feeds input through the `handle_*` methods, calls `handle_timeout`, and
//! performs what `poll_action` returns until that is `None`. Every method takes stale ids.

pub(crate) mod report;
pub(crate) mod seam;

use crate::base::outbuf::OutBuf;
use crate::base::settings::{ServerSpec, Settings};
use crate::base::table::Id;
use report::*;
use seam::*;
use std::time::{Duration, Instant};

pub(crate) struct Peer;
pub(crate) struct Link;
pub(crate) struct Call;

/// A byte stream: a client's connection or one pipe of a child.
pub(crate) type PeerId = Id<Peer>;
/// One process of a child server.
pub(crate) type LinkId = Id<Link>;
pub(crate) type CallId = Id<Call>;

pub(crate) struct Engine;

#[allow(unused_variables)]
impl Engine {
    pub fn new(settings: Settings, seed: Seed) -> Self {
        todo!()
    }
    /// Call after each poll, before any input.
    pub fn set_time(&mut self, now: Instant) {
        todo!()
    }
    pub fn settings(&self) -> &Settings {
        todo!()
    }
    pub fn update_settings(&mut self, settings: Settings) {
        todo!()
    }
    /// Makes these the child servers: at the start and at each reload. Names are unique. A single server that is not
    /// `prefixed`, with no native handlers beside it, speaks for `/mcp` and stdio itself. `saved_catalog` is asked for
    /// lazy servers; what it returns may be damaged.
    pub fn configure(
        &mut self,
        servers: Vec<ServerSpec>,
        saved_catalog: &dyn Fn(&ServerSpec) -> Option<Vec<u8>>,
    ) -> Changes {
        todo!()
    }

    /// A new client. Past the connection limit it is given a refusal to read and then closed, like any other output.
    pub fn accept(&mut self, kind: ClientKind) -> PeerId {
        todo!()
    }
    pub fn wants_read(&self, peer: PeerId) -> bool {
        todo!()
    }
    pub fn handle_bytes(&mut self, peer: PeerId, bytes: &[u8]) {
        todo!()
    }
    /// A read returned 0. Call it once. The peer may still be written to; keep watching it for an error or a hang-up.
    pub fn handle_eof(&mut self, peer: PeerId) {
        todo!()
    }
    pub fn output(&self, peer: PeerId) -> Option<&OutBuf> {
        todo!()
    }
    pub fn handle_written(&mut self, peer: PeerId, count: usize) {
        todo!()
    }
    /// Applies once `output` is empty. It may be asked before the write, to let the reply and the close share a packet.
    pub fn after_flush(&self, peer: PeerId) -> AfterFlush {
        todo!()
    }
    /// The peer's descriptor is closed: because the engine asked, or because a read or write failed, or the kernel
    /// reported an error or a full hang-up with nothing left to read. Its id is stale from here on.
    pub fn handle_closed(&mut self, peer: PeerId) {
        todo!()
    }
    pub fn handle_process(&mut self, link: LinkId, event: ProcessEvent) {
        todo!()
    }
    pub fn poll_timeout(&self) -> Option<Instant> {
        todo!()
    }
    pub fn handle_timeout(&mut self) {
        todo!()
    }
    pub fn poll_action(&mut self) -> Option<Action> {
        todo!()
    }
    /// Whether `poll_action` may have something, so that the next poll must not wait.
    pub fn has_actions(&self) -> bool {
        todo!()
    }

    /// Begins the stop; the first reason stands. With `drain`, calls in flight get that long to finish. A later call
    /// without `drain` ends a drain. `StdinEof` and `StdoutClosed` are raised by the engine itself.
    pub fn stop(&mut self, reason: StopReason, drain: Option<Duration>) {
        todo!()
    }
    /// After `stop`: ends any drain and skips to SIGKILL.
    pub fn hurry(&mut self) {
        todo!()
    }
    /// The driver has performed `Action::CloseAll`. It need not call `handle_closed` for the clients that it closed.
    pub fn handle_all_closed(&mut self) {
        todo!()
    }
    /// `Some` from the moment a stop begins; complete after `Action::Finished`.
    pub fn stop_report(&self) -> Option<StopReport> {
        todo!()
    }

    /// Replaces one list of the native handlers with these JSON objects, and tells clients. The first call, even with
    /// an empty list, makes the native server exist; make it before `configure`.
    pub fn set_native_list(&mut self, kind: ListKind, definitions: &[&str]) {
        todo!()
    }
    /// `None` once the call has ended.
    pub fn native_request(&self, call: CallId) -> Option<NativeRequest<'_>> {
        todo!()
    }
    /// One message from a handler: `{"result":{…}}`, `{"error":{…}}`, or `{"method":…,"params":{…}}` for
    /// `notifications/progress` (without a token) and `notifications/message`. It is validated here. A result may be
    /// `{"resultType":"input_required",…}`; for a legacy client the same call is then invoked again with the answers.
    pub fn handle_native(&mut self, call: CallId, message: &[u8]) {
        todo!()
    }
    pub fn native_resource_updated(&mut self, uri: &str) {
        todo!()
    }

    /// Makes a control peer an MCP client, on lines, of the server `spec`. Windows with equal `identity` (a digest of
    /// whatever must agree) share a process when their capabilities and roots agree too, unless `isolated`.
    /// `spec.name` is made unique. The server stops 30 s after its last window has gone, and is then forgotten.
    pub fn attach(&mut self, peer: PeerId, spec: ServerSpec, identity: [u8; 32], isolated: bool) {
        todo!()
    }
    /// Queues `line` and a newline for a control peer. False once the peer has gone.
    pub fn send_line(&mut self, peer: PeerId, line: &[u8]) -> bool {
        todo!()
    }
    /// Closes a control peer after its output.
    pub fn hang_up(&mut self, peer: PeerId) {
        todo!()
    }
    /// `headers` is whole header lines, each ending in CRLF, with the content type among them.
    pub fn send_page(&mut self, peer: PeerId, headers: &str, body: &[u8]) {
        todo!()
    }
    /// False if there is no such server.
    pub fn restart_server(&mut self, name: &str) -> bool {
        todo!()
    }
    pub fn stop_server(&mut self, name: &str) -> bool {
        todo!()
    }
    /// What is kept (64 KiB) of a server's stderr and stdout junk from byte `offset` on, raw, and the next offset.
    pub fn stderr_since(&self, name: &str, offset: u64) -> Option<(Vec<u8>, u64)> {
        todo!()
    }
    /// Signs session ids with `key` from now on, and refuses those that `deleted` records.
    pub fn restore_sessions(&mut self, key: [u8; 32], deleted: &mut dyn Iterator<Item = &str>) {
        todo!()
    }
    /// The records that still matter (at most 65,537), to rewrite the stored file with.
    pub fn deleted_sessions(&self) -> Vec<String> {
        todo!()
    }
    /// Whether no server is on its first attempt to start.
    pub fn is_ready(&self) -> bool {
        todo!()
    }
    /// Whether there is no server, process or client. Control peers do not count. Cheap.
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    /// The calls of all servers together. Cheap.
    pub fn call_counts(&self) -> &CallCounts {
        todo!()
    }
    pub fn snapshot(&self) -> Snapshot {
        todo!()
    }
}
