//! Folders and files that only their owner can reach.

use crate::sys;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Makes sure that `path` is a folder of this user's with mode 0700.
pub(crate) fn folder(path: &Path) -> io::Result<()> {
    let claim = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // Whoever owns a link could point it elsewhere after this check.
        let target = fs::metadata(path)?;
        for owner in [fs::symlink_metadata(path)?.uid(), target.uid()] {
            if owner != sys::uid() {
                let message = format!("it belongs to another user (uid {owner})");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
            }
        }
        if target.mode() & 0o077 != 0 {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        Ok(())
    };
    claim().map_err(|error| naming(path, error))
}

/// Options under which a new file gets mode 0600.
pub(crate) fn options() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// A name beside `path` to prepare it under, so that nobody sees it half made.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}.new", std::process::id()));
    draft.into()
}

/// Replaces the file in one step.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = draft_of(path);
    let written = options().write(true).create(true).truncate(true).open(&draft).and_then(|mut file| {
        file.write_all(content)?;
        fs::rename(&draft, path)
    });
    written.map_err(|error| {
        let _ = fs::remove_file(&draft);
        naming(path, error)
    })
}

pub(crate) fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
