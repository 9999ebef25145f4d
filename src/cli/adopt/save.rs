//! Replaces a client's file in one step, after a backup.

use crate::cli::{paths, private};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the backup's path. A link stays, and its target is replaced.
pub(super) fn replace(path: &Path, before: &[u8], after: &[u8]) -> io::Result<PathBuf> {
    let target = path.canonicalize()?;
    let original = target.metadata()?;
    if !original.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if original.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let backup = back_up(&target, before)?;

    let draft = private::draft_of(&target);
    let file = create(&draft).map_err(|error| private::naming(&draft, error))?;
    let written = (|| {
        fchown(&file, Some(original.uid()), Some(original.gid()))?;
        file.set_permissions(original.permissions())?;
        fill(&file, after)?;
        if fs::read(&target)? != before {
            return Err(io::Error::other("its client has just written to it; run this again"));
        }
        fs::rename(&draft, &target)
    })();
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.map(|()| backup)
}

/// Not beside the file, where a copy of its secrets could end up in a repository.
fn back_up(target: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let home = paths::state_home().ok_or_else(|| io::Error::other("set HOME or XDG_STATE_HOME for its backup"))?;
    let folder = home.join("backups");
    private::folder(&folder)?;
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut number = 0;
    loop {
        let backup = folder.join(format!("{seconds}-{number}-{name}"));
        match create(&backup).and_then(|file| fill(&file, content)) {
            Ok(()) => return Ok(backup),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            Err(error) => return Err(private::naming(&backup, error)),
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    private::options().write(true).create_new(true).open(path)
}

fn fill(mut file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all(content)?;
    file.sync_all()
}
