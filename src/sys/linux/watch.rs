//! Changes to files, through inotify.

use crate::sys::{check, own, pipe, watched_folders};
use libc::c_int;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Single writes are left out, so that a log file in the same folder wakes nobody.
const EVENTS: u32 = libc::IN_CLOSE_WRITE
    | libc::IN_ATTRIB
    | libc::IN_CREATE
    | libc::IN_DELETE
    | libc::IN_MOVE
    | libc::IN_DELETE_SELF
    | libc::IN_MOVE_SELF;

/// Readable when something has changed in a folder of the files that it watches.
pub(crate) struct Watch {
    inotify: OwnedFd,
    watches: Vec<c_int>,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        // SAFETY: returns a new descriptor.
        let inotify = unsafe { own(libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC)) }?;
        Ok(Watch { inotify, watches: Vec::new() })
    }

    /// Watches `files` from now on. Call it again after each change: links and folders may have been replaced.
    pub fn set(&mut self, files: &[PathBuf]) -> io::Result<()> {
        let add = |path: PathBuf| {
            let path = CString::new(path.into_os_string().into_vec())?;
            // SAFETY: reads a C string.
            check(unsafe { libc::inotify_add_watch(self.inotify.as_raw_fd(), path.as_ptr(), EVENTS) })
        };
        // A file that is mounted into a container changes without a word to its folder.
        let mut watches: Vec<_> = files.iter().cloned().filter_map(|file| add(file).ok()).collect();
        for folder in watched_folders(files) {
            watches.push(add(folder)?);
        }
        for &old in self.watches.iter().filter(|old| !watches.contains(old)) {
            // SAFETY: takes no pointer. It fails if the kernel has dropped the watch already.
            unsafe { libc::inotify_rm_watch(self.inotify.as_raw_fd(), old) };
        }
        self.watches = watches;
        Ok(())
    }

    /// Whether anything has happened since the last call.
    pub fn drain(&mut self) -> bool {
        let mut happened = false;
        while let Ok(1..) = pipe::read(self.inotify.as_fd(), &mut [0; 4096]) {
            happened = true;
        }
        happened
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.inotify.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_file_replaced_behind_a_link_is_noticed() {
        let (near, far) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (link, target, draft) = (near.path().join("link"), far.path().join("file"), far.path().join("draft"));
        fs::write(&target, "old").unwrap();
        fs::write(&draft, "new").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        let mut watch = Watch::new().unwrap();
        watch.set(std::slice::from_ref(&link)).unwrap();
        watch.drain();
        fs::rename(&draft, &target).unwrap();
        assert!(watch.drain());
    }
}
