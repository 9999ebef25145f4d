//! The Linux half of the contract in `sys`.

mod group;
pub(super) mod process;
mod watch;

pub(super) use group::{ExitWatch, Group};
pub(crate) use watch::Watch;

use super::spawn::{descriptors_from, signal_set, status};
use super::{check, fcntl, own};
use libc::c_int;
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, ptr};

pub(super) const MSG_MORE: c_int = libc::MSG_MORE;
pub(super) const SEND_CAN_DECLINE_TO_WAIT: bool = true;
pub(super) const SPAWN_FLAGS: c_int = libc::POSIX_SPAWN_SETSID as c_int;
pub(super) const OWN_DESCRIPTORS: &str = "/proc/self/fd";
/// The kernel's default ceiling.
pub(super) const MOST_DESCRIPTORS: libc::rlim_t = 1 << 20;
/// The most that a user may ask for by default.
const LARGE_PIPE_BYTES: c_int = 1 << 20;

/// A path that runs this very program, even after an upgrade has replaced its file.
pub(crate) fn own_executable() -> io::Result<PathBuf> {
    const LINK: &str = "/proc/self/exe";
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    // Under valgrind the link reads as this program's path, but leads to valgrind.
    let named = std::env::current_exe()?;
    Ok(if identity(&named).is_some_and(|file| Some(file) != identity(LINK.as_ref())) { named } else { LINK.into() })
}

pub(super) fn set_process_name(name: &CStr) {
    // SAFETY: reads a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Makes this process the parent of every descendant whose own parent ends. False if it cannot find them.
pub(super) fn adopt_orphans() -> bool {
    // A /proc of another pid namespace would give numbers that mean other processes here.
    let proc_is_ours = std::fs::read_link("/proc/self").is_ok_and(|pid| pid == *std::process::id().to_string());
    // SAFETY: takes no pointer.
    proc_is_ours && unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) == 0 }
}

pub(super) fn close_others_on_spawn(actions: &mut libc::posix_spawn_file_actions_t, first: c_int) -> io::Result<()> {
    // Looked up at run time, because it came with glibc 2.34.
    #[cfg(not(target_feature = "crt-static"))]
    // SAFETY: the name is a C string, the function has this signature, and the actions are initialised.
    unsafe {
        type AddCloseFrom = unsafe extern "C" fn(*mut libc::posix_spawn_file_actions_t, c_int) -> c_int;
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"posix_spawn_file_actions_addclosefrom_np".as_ptr());
        if let Some(add) = std::mem::transmute::<*mut libc::c_void, Option<AddCloseFrom>>(found) {
            return status(add(actions, first));
        }
    }
    for fd in descriptors_from(first) {
        // SAFETY: asking about a descriptor is harmless, and the actions are initialised.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                status(libc::posix_spawn_file_actions_addclose(actions, fd))?;
            }
        }
    }
    Ok(())
}

pub(super) fn tcp_socket(family: c_int) -> io::Result<OwnedFd> {
    // SAFETY: returns a new descriptor.
    unsafe { own(libc::socket(family, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0)) }
}

#[inline]
pub(super) fn accept(listener: BorrowedFd<'_>, address: &mut libc::sockaddr_storage) -> io::Result<OwnedFd> {
    let mut length = size_of_val(address) as libc::socklen_t;
    let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the length is that of the storage, and the call returns a new descriptor.
    unsafe { own(libc::accept4(listener.as_raw_fd(), ptr::from_mut(address).cast(), &mut length, flags)) }
}

/// The user at the other end of a Unix socket.
pub(crate) fn peer_uid(socket: &impl AsFd) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the length is that of the value.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length) })?;
    Ok(peer.uid)
}

/// A description of our own for the same pipe or terminal.
pub(super) fn reopen_nonblocking(fd: BorrowedFd<'_>, write: bool) -> Option<OwnedFd> {
    let mut number: libc::c_uint = 0;
    // SAFETY: TIOCGPTN writes one int.
    let is_pty_master = unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGPTN, &mut number) == 0 };
    let wrong_way = if write { libc::O_RDONLY } else { libc::O_WRONLY };
    // Opening a master again would make a new terminal, and the wrong end of a pipe must stay an error.
    if is_pty_master || fcntl(fd, libc::F_GETFL, 0).ok()? & libc::O_ACCMODE == wrong_way {
        return None;
    }
    let path = format!("{OWN_DESCRIPTORS}/{}", fd.as_raw_fd());
    let file = File::options().read(!write).write(write).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    file.ok().map(Into::into)
}

pub(super) fn grow_pipe(fd: BorrowedFd<'_>) {
    // Past the user's quota it stays as it is.
    let _ = fcntl(fd, libc::F_SETPIPE_SZ, LARGE_PIPE_BYTES);
}

/// Runs a write of `length` bytes with SIGPIPE blocked on this thread, and takes back the one that it raised.
pub(super) fn without_sigpipe(
    _: BorrowedFd<'_>,
    length: usize,
    write: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    let (sigpipe, mut before, mut pending) = (signal_set(&[libc::SIGPIPE]), signal_set(&[]), signal_set(&[]));
    // SAFETY: the sets are initialised.
    let (was_blocked, was_pending) = unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
        let blocked = libc::sigismember(&before, libc::SIGPIPE) == 1;
        (blocked, blocked && libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGPIPE) == 1)
    };
    let result = write();
    // A reader that leaves in mid-write gives a short count and the signal.
    let may_have_raised =
        result.as_ref().map_or_else(|error| error.kind() == io::ErrorKind::BrokenPipe, |&n| n < length);
    // SAFETY: the sets and the time are initialised, and the other pointers may be null.
    unsafe {
        if may_have_raised && !was_pending {
            libc::sigtimedwait(&sigpipe, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        if !was_blocked {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &sigpipe, ptr::null_mut());
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_to_a_dead_pipe_leaves_no_sigpipe_behind() {
        let (_, writer) = io::pipe().unwrap();
        let (sigpipe, mut pending) = (signal_set(&[libc::SIGPIPE]), signal_set(&[]));
        // Blocked, the signal stays pending even though the test harness ignores it.
        // SAFETY: the set is initialised, and the mask is this test's thread's alone.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, ptr::null_mut()) };
        // Another test's child may hold the read end for a moment, between its start and its exec.
        while !crate::sys::write_pipe(writer.as_fd(), &[io::IoSlice::new(b"x")])
            .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {}
        // SAFETY: the set is initialised.
        let raised = unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGPIPE) == 1 };
        assert!(!raised);
    }
}
