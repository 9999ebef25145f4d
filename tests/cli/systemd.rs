//! Readiness and socket activation, with this test in systemd's place.

use super::*;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

/// The shell moves the socket to descriptor 3, and knows the pid that `exec` keeps.
fn activated(sandbox: &Sandbox, listener: TcpListener) -> Running {
    let mut command = sandbox.command("sh");
    command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#, "sh", mcploop_path(), "serve"]);
    command.args(["--", mock_path()]).env("NOTIFY_SOCKET", sandbox.path("notify"));
    spawn_reading(&mut command, OwnedFd::from(listener))
}

#[test]
fn it_serves_the_socket_that_it_was_passed_and_reports_its_state() {
    let sandbox = Sandbox::new();
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let news = || {
        let mut buffer = [0; 64];
        let length = manager.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let early_call = Client::new(address, MODERN).begin_call("info", json!({}));

    let mut gateway = Gateway::adopt(&sandbox, activated(&sandbox, listener));
    assert_eq!((gateway.address, news().as_str()), (address, "READY=1"));
    let inherited = parse(text(&early_call.response()))["env"].to_string();
    assert!(
        inherited.contains("HOME") && !inherited.contains("LISTEN_") && !inherited.contains("NOTIFY"),
        "{inherited}"
    );
    assert!(gateway.stop().success());
    assert_eq!(news(), "STOPPING=1");
}

#[test]
fn a_passed_socket_beyond_loopback_needs_a_token() {
    let (code, _, stderr) = activated(&Sandbox::new(), TcpListener::bind("0.0.0.0:0").unwrap()).finish();
    assert_eq!(code, Some(2));
    assert_contains(&stderr, "needs a token");
}
