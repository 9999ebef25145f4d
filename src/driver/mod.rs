//! Performs what the engine decides: owns the poller, the sockets, the pipes and the processes.

use crate::engine::seam::Notice;
use crate::engine::{CallId, Engine, PeerId};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

/// Proof that every connection is closed. Only the close can make one.
pub(crate) struct Closed(());

/// The callbacks' side of a turn. All of it runs on the loop's thread.
pub(crate) trait Host {
    /// Takes a bounded batch from the mailbox, at the start of each turn.
    fn begin_turn(&mut self, engine: &mut Engine);
    /// Whether the mailbox still holds something, so that the next poll must not wait.
    fn has_work(&self) -> bool;
    fn invoke(&mut self, engine: &mut Engine, call: CallId);
    fn cancel(&mut self, call: CallId);
    fn notice(&mut self, engine: &mut Engine, notice: Notice);
    /// An HTTP or stdio client came; `address` is `None` for stdio.
    fn opened(&mut self, peer: PeerId, address: Option<SocketAddr>);
    /// Once for each `opened`, after its descriptor was closed.
    fn closed(&mut self, peer: PeerId);
    /// Drops the callbacks.
    fn release(&mut self, closed: Closed);
}

pub(crate) struct Driver {
    pub engine: Engine,
}

#[allow(unused_variables)]
impl Driver {
    /// `keeper` is an executable that runs `sys::keeper::run_if_asked`, such as the `mcploop` binary.
    pub fn new(engine: Engine, keeper: Option<PathBuf>) -> io::Result<Self> {
        todo!()
    }
    pub fn add_listener(&mut self, listener: TcpListener) -> io::Result<()> {
        todo!()
    }
    /// Connections from any other user are refused.
    pub fn add_control_listener(&mut self, listener: UnixListener) -> io::Result<()> {
        todo!()
    }
    /// Serves one client on the process's stdin and stdout, whatever they are.
    pub fn add_stdio(&mut self) -> io::Result<()> {
        todo!()
    }
    /// Call at most once. Waking it ends the poll's wait.
    pub fn waker(&self) -> io::Result<mio::Waker> {
        todo!()
    }
    /// For sources of the caller's own, under `external_token`.
    pub fn registry(&self) -> &mio::Registry {
        todo!()
    }
    /// `number` is below 32.
    pub fn external_token(number: u32) -> mio::Token {
        todo!()
    }
    /// A bit for each external token that had an event since the last call.
    pub fn take_external(&mut self) -> u32 {
        todo!()
    }
    /// Readable when a turn has something to do.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        todo!()
    }
    /// How long the next poll may wait: zero if work is left over, `None` for ever.
    pub fn timeout(&self, host: &dyn Host) -> Option<Duration> {
        todo!()
    }
    /// One turn. Waits for at most `max_wait`, then works until `budget` is used up or nothing is runnable.
    pub fn turn(&mut self, host: &mut dyn Host, max_wait: Option<Duration>, budget: Duration) -> io::Result<()> {
        todo!()
    }
    /// Whether `Action::Finished` has come.
    pub fn is_finished(&self) -> bool {
        todo!()
    }
}
