//! Level-triggered waiting on a few descriptors of any kind.

use super::check;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

#[repr(transparent)]
pub(crate) struct PollFd<'a>(libc::pollfd, PhantomData<BorrowedFd<'a>>);

impl<'a> PollFd<'a> {
    pub fn new(fd: BorrowedFd<'a>, read: bool, write: bool) -> Self {
        let events = if read { libc::POLLIN } else { 0 } | if write { libc::POLLOUT } else { 0 };
        PollFd(libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 }, PhantomData)
    }

    /// Whether a read that was asked for would return at once, be it with EOF or an error.
    pub fn readable(&self) -> bool {
        // macOS calls every device invalid, /dev/null included.
        self.0.events & libc::POLLIN != 0 && (self.0.revents & (libc::POLLIN | libc::POLLNVAL) != 0 || self.hung_up())
    }

    /// Reported even if nothing was asked for.
    pub fn hung_up(&self) -> bool {
        self.0.revents & (libc::POLLHUP | libc::POLLERR) != 0
    }
}

/// Returns how many descriptors have news: none after the time-out or a signal.
pub(crate) fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<usize> {
    // Rounded up, or the last millisecond before a deadline would be spent spinning.
    let millis = timeout.map_or(-1, |wait| wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32);
    // SAFETY: `PollFd` has the layout of `pollfd`, and the length is the slice's.
    match check(unsafe { libc::poll(fds.as_mut_ptr().cast(), fds.len() as libc::nfds_t, millis) }) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
        result => result.map(|count| count as usize),
    }
}
