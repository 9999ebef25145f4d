//! The owner-only folder that holds every instance's control socket.

use super::{paths, private};
use crate::sys;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

/// Each version has a daemon of its own, so an upgrade leaves the older one's windows alone.
pub(crate) const DAEMON_SOCKET: &str = concat!("daemon-", env!("CARGO_PKG_VERSION"), ".sock");

#[derive(Clone, Debug)]
pub(crate) struct RuntimeFolder {
    path: PathBuf,
}

impl RuntimeFolder {
    pub fn open() -> io::Result<Self> {
        let path = location();
        private::folder(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot use the runtime folder {error}")))?;
        Ok(RuntimeFolder { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn connect(&self, name: &str) -> io::Result<UnixStream> {
        self.with_address(name, UnixStream::connect_addr)
    }

    /// Replaces whatever has that name.
    pub fn bind(&self, name: &str) -> io::Result<UnixListener> {
        let path = self.path.join(name);
        let _ = fs::remove_file(&path);
        let listener = self.with_address(name, UnixListener::bind_addr).and_then(|listener| {
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        });
        listener.map_err(|error| private::naming(&path, error))
    }

    /// A socket's address holds about 100 bytes. Linux can reach a deeper one through the folder's descriptor.
    fn with_address<T>(&self, name: &str, action: impl FnOnce(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
        match SocketAddr::from_pathname(self.path.join(name)) {
            Ok(address) => action(&address),
            Err(_) if cfg!(target_os = "linux") => {
                let folder = File::open(&self.path)?;
                action(&SocketAddr::from_pathname(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?)
            }
            Err(error) => Err(io::Error::new(error.kind(), "too long for a socket; set a shorter XDG_RUNTIME_DIR")),
        }
    }
}

/// Clients start their servers with few variables, and those must find the folder that a terminal finds. So the usual
/// value of `XDG_RUNTIME_DIR` is tried, and `TMPDIR` is not.
fn location() -> PathBuf {
    let user = sys::uid();
    let usual = || {
        let path = PathBuf::from(format!("/run/user/{user}"));
        fs::metadata(&path).is_ok_and(|folder| folder.uid() == user).then_some(path)
    };
    match paths::absolute("XDG_RUNTIME_DIR").or_else(usual) {
        Some(parent) => parent.join("mcploop"),
        None => format!("/tmp/mcploop-{user}").into(),
    }
}
