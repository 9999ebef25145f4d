//! The macOS half of the contract in `sys`.

pub(super) mod process;
mod watch;

pub(super) use watch::ExitWatch;
pub(crate) use watch::Watch;

use super::{Pid, check, fcntl, own, set_nonblocking};
use libc::c_int;
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::{io, ptr};

/// There is no such flag.
pub(super) const MSG_MORE: c_int = 0;
/// `send` ignores `MSG_DONTWAIT` when the buffer is full.
pub(super) const SEND_CAN_DECLINE_TO_WAIT: bool = false;
/// Missing from the `libc` crate.
const POSIX_SPAWN_SETSID: c_int = 0x0400;
pub(super) const SPAWN_FLAGS: c_int = POSIX_SPAWN_SETSID | libc::POSIX_SPAWN_CLOEXEC_DEFAULT;
pub(super) const OWN_DESCRIPTORS: &str = "/dev/fd";
/// `OPEN_MAX`, above which `setrlimit` may refuse.
pub(super) const MOST_DESCRIPTORS: libc::rlim_t = 10_240;

pub(crate) fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// `ps` shows `argv[0]`, which is enough.
pub(super) fn set_process_name(_: &CStr) {}

/// Orphans always go to launchd.
pub(super) fn adopt_orphans() -> bool {
    false
}

/// `POSIX_SPAWN_CLOEXEC_DEFAULT` sees to it.
pub(super) fn close_others_on_spawn(_: &mut libc::posix_spawn_file_actions_t, _: c_int) -> io::Result<()> {
    Ok(())
}

fn close_on_exec(fd: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(fd.as_fd(), libc::F_SETFD, libc::FD_CLOEXEC).map(|_| fd)
}

pub(super) fn tcp_socket(family: c_int) -> io::Result<OwnedFd> {
    // SAFETY: returns a new descriptor.
    close_on_exec(unsafe { own(libc::socket(family, libc::SOCK_STREAM, 0)) }?)
}

pub(super) fn accept(listener: BorrowedFd<'_>, address: &mut libc::sockaddr_storage) -> io::Result<OwnedFd> {
    let mut length = size_of_val(address) as libc::socklen_t;
    // SAFETY: the length is that of the storage, and the call returns a new descriptor.
    let socket = unsafe { own(libc::accept(listener.as_raw_fd(), ptr::from_mut(address).cast(), &mut length)) }?;
    set_nonblocking(socket.as_fd())?;
    close_on_exec(socket)
}

/// The user at the other end of a Unix socket.
pub(crate) fn peer_uid(socket: &impl AsFd) -> io::Result<u32> {
    let (mut user, mut group) = (u32::MAX, u32::MAX);
    // SAFETY: writes two ids.
    check(unsafe { libc::getpeereid(socket.as_fd().as_raw_fd(), &mut user, &mut group) }).map(|_| user)
}

/// Opening `/dev/fd/N` only duplicates.
pub(super) fn reopen_nonblocking(_: BorrowedFd<'_>, _: bool) -> Option<OwnedFd> {
    None
}

/// Pipes grow by themselves, as far as they go.
pub(super) fn grow_pipe(_: BorrowedFd<'_>) {}

/// SIGPIPE goes to the process and not to the thread, so blocking it would not do.
pub(super) fn without_sigpipe(
    fd: BorrowedFd<'_>,
    _: usize,
    write: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    let _ = fcntl(fd, libc::F_SETNOSIGPIPE, 1);
    write()
}

/// A process group, known by its number. That cannot be reused while the group has a member, and once the group has
/// been seen empty it is never signalled again.
pub(super) struct Group(Option<Pid>);

impl Group {
    pub fn new() -> io::Result<Self> {
        Ok(Group(None))
    }

    /// `leader` is a child that has just been started in a group of its own.
    pub fn attach(&mut self, leader: Pid) {
        self.0 = (leader > 1).then_some(leader);
    }

    pub fn signal(&mut self, signal: c_int) {
        // SAFETY: takes no pointer, and `attach` let no id below 2 in.
        self.0.take_if(|id| unsafe { libc::killpg(*id, signal) != 0 });
    }

    pub fn is_empty(&mut self) -> bool {
        self.signal(0);
        self.0.is_none()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
    }
}
