//! Starts a server under test in a folder of its own, and ends it.

use super::process::{self, Cores, Process};
use super::{PATIENCE, Result};
use rustix::process::Signal;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const RECHECK: Duration = Duration::from_millis(2);

pub struct Server {
    pub address: SocketAddr,
    pub process: Process,
    child: Child,
    home: TempDir,
}

impl Server {
    /// Runs `command`, which has to listen on some port of 127.0.0.1, and returns once it does.
    ///
    /// With `cores` it runs on the server's, and the calling thread is left on the load's.
    pub fn start(mut command: Command, cores: Option<Cores>) -> Result<Server> {
        let home = tempfile::tempdir()?;
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for name in ["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"] {
            command.env(name, home.path());
        }
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(home.path().join("stderr"))?);
        cores.map(|cores| process::pin(cores.server)).transpose()?;
        let child = command.spawn().map_err(|error| format!("{}: {error}", command.get_program().display()))?;
        let address = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut server = Server { address, process: Process(child.id()), child, home };
        cores.map(|cores| process::pin(cores.load)).transpose()?;
        let deadline = Instant::now() + PATIENCE;
        while server.child.try_wait()?.is_none() && Instant::now() < deadline {
            if let Some(address) = server.process.listener()? {
                server.address = address;
                return Ok(server);
            }
            sleep(RECHECK);
        }
        Err(format!("{} did not start listening:\n{}", command.get_program().display(), server.log_tail()).into())
    }

    /// All that it has written to stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("stderr")).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }

    /// Sends SIGTERM, and SIGKILL if that is not enough.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            self.process.signal(Signal::TERM)?;
        }
        let deadline = Instant::now() + Duration::from_secs(6);
        while self.child.try_wait()?.is_none() && Instant::now() < deadline {
            sleep(RECHECK);
        }
        self.child.kill()?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("could not stop process {}: {error}", self.process.0);
        }
    }
}
