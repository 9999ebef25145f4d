//! Reads and writes on descriptors that need not be sockets.

use super::{check, os, set_nonblocking, transfer};
use libc::c_int;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

/// Set by the binary, whose SIGPIPE nobody else can change. It saves two system calls for each write.
static SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

pub(super) fn ignore_sigpipe() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    SIGPIPE_IGNORED.store(true, Ordering::Relaxed);
}

/// A pipe for a child's stdin: our end, which does not block, and the child's, which does.
pub(super) fn to_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (theirs, ours) = io::pipe()?;
    set_nonblocking(ours.as_fd())?;
    Ok((ours.into(), theirs.into()))
}

/// The same for a child's stdout or stderr.
pub(super) fn from_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = io::pipe()?;
    set_nonblocking(ours.as_fd())?;
    Ok((ours.into(), theirs.into()))
}

#[inline]
pub(crate) fn read(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the buffer is writable for its whole length.
    transfer(|| unsafe { libc::read(fd.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len()) })
}

/// One write that fails with EPIPE, and raises no signal, if nobody reads.
#[inline]
pub(crate) fn write_pipe(fd: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let write = || {
        transfer(|| match slices {
            // SAFETY: the slice is readable for its whole length.
            [only] => unsafe { libc::write(fd.as_raw_fd(), only.as_ptr().cast(), only.len()) },
            // SAFETY: `IoSlice` has the layout of `iovec`.
            _ => unsafe { libc::writev(fd.as_raw_fd(), slices.as_ptr().cast(), slices.len() as c_int) },
        })
    };
    if SIGPIPE_IGNORED.load(Ordering::Relaxed) {
        return write();
    }
    os::without_sigpipe(fd, slices.iter().map(|slice| slice.len()).sum(), write)
}

/// How much a pipe or socket holds for reading.
pub(crate) fn unread_bytes(fd: BorrowedFd<'_>) -> usize {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one int.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONREAD, &mut count) }).map_or(0, |_| count as usize)
}

/// Makes room for large messages, where the system allows it.
pub(crate) fn grow_pipe(fd: BorrowedFd<'_>) {
    os::grow_pipe(fd);
}
