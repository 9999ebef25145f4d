//! The orderly stop: its reasons, its order and its deadline.

use crate::kit::*;

/// Every reason takes the same path: the call fails, the clients read EOF, and the server gets EOF and no signal.
fn takes_the_common_path(reason_name: &str, stop: impl FnOnce(&mut Gateway)) {
    let sandbox = Sandbox::new();
    let mut gateway = serve(&sandbox, NEVER, json!({ "git": wrapped(&sandbox, "git", &[]) }));
    let client = gateway.legacy();
    let (mut silent, mut used, stream) = (gateway.connect(), gateway.connect(), client.stream());
    used.fetch(&Request::get("/healthz"));
    let mut call = hang(&sandbox, &client, "git");

    stop(&mut gateway);

    assert_eq!(call.head().status, 200);
    let response = call.message();
    assert_eq!((reason(&response), &response["error"]["data"]["server"]), ("shutting-down", &json!("git")));
    assert!(error_message(&response).contains("git"), "{response}");
    assert_eq!(call.next_raw(), None);
    for connection in [&mut call.connection, &mut silent, &mut used] {
        connection.expect_eof();
    }
    assert_eq!(stream.rest(), Vec::<Value>::new());
    assert_stopped(&sandbox, &mut gateway, reason_name);
    assert_eq!(sandbox.journal("git").story(), ["start", "eof", "exit"]);
}

#[test]
fn sigterm() {
    takes_the_common_path("sigterm", |gateway| gateway.signal(Signal::TERM));
}

#[test]
fn sigint() {
    takes_the_common_path("sigint", |gateway| gateway.signal(Signal::INT));
}

#[test]
fn sighup() {
    takes_the_common_path("sighup", |gateway| gateway.signal(Signal::HUP));
}

#[test]
fn the_stop_command_returns_when_all_is_gone() {
    takes_the_common_path("stop-command", |gateway| {
        assert_eq!(gateway.sandbox.run(&["stop"]).0, Some(0));
        assert_nothing_left(&gateway.sandbox);
    });
}

#[test]
fn servers_get_eof_then_sigterm_then_sigkill_and_the_last_line_tells() {
    let sandbox = Sandbox::new();
    let servers = json!({
        "polite": wrapped(&sandbox, "polite", &[]),
        "deaf": wrapped(&sandbox, "deaf", &["--ignore-eof"]),
        "stubborn": wrapped(&sandbox, "stubborn", STUBBORN),
        "bare": sandbox.mock("bare", STUBBORN),
    });
    let mut gateway = serve(&sandbox, UNHURRIED, servers);
    gateway.signal(Signal::TERM);
    let last = assert_stopped(&sandbox, &mut gateway, "sigterm");
    assert_eq!(sandbox.journal("polite").story(), ["start", "eof", "exit"]);
    for name in ["deaf", "stubborn", "bare"] {
        assert_eq!(sandbox.journal(name).story(), ["start", "eof", "term"], "{name}");
    }
    for word in ["polite", "deaf", "stubborn", "bare", "EOF", "SIGTERM", "SIGKILL"] {
        assert!(last.contains(word), "no {word} in {last}");
    }
}

/// One after another, they would take longer than the test waits.
#[test]
fn twenty_stubborn_servers_go_down_side_by_side() {
    let sandbox = Sandbox::new();
    let names: Vec<_> = (0..20).map(|number| format!("server{number}")).collect();
    let servers = names.iter().map(|name| (name, sandbox.mock(name, STUBBORN))).collect();
    let mut gateway = serve(&sandbox, UNHURRIED, servers);
    gateway.signal(Signal::INT);
    assert_stopped(&sandbox, &mut gateway, "sigint");
    for name in &names {
        assert_eq!(sandbox.journal(name).story(), ["start", "eof", "term"], "{name}");
    }
}

#[test]
fn a_second_signal_skips_to_sigkill_and_the_stop_is_logged_once() {
    let sandbox = Sandbox::new();
    let flags = ["--ignore-eof", "--ignore-term", "--helper", "detached,stubborn"];
    let mut gateway = serve(&sandbox, NEVER, json!({ "git": wrapped(&sandbox, "git", &flags) }));
    gateway.signal(Signal::TERM);
    sandbox.journal("git").wait_for("eof", 1);
    gateway.signal(Signal::INT);
    assert_stopped(&sandbox, &mut gateway, "sigterm");
    assert_eq!(sandbox.journal("git").story(), ["start", "eof"]);
    assert_eq!(gateway.log.text().matches("uptime").count(), 1);
}

#[test]
fn a_stop_during_start_up_is_clean() {
    let sandbox = Sandbox::new();
    let server = |number| (format!("server{number}"), sandbox.mock("slow", &["--mute"]));
    let config = sandbox.config(&config(NEVER, (0..30).map(server).collect()));
    let mut gateway = Running::spawn(Gateway::command(&sandbox).args(["--config", &config]));
    wait_until("the first child", || !process::descendants(gateway.pid()).is_empty());
    gateway.signal(Signal::TERM);
    assert_stopped(&sandbox, &mut gateway, "sigterm");
    let log = gateway.log.text();
    assert!(!log.contains("WARN") && !log.contains("ERROR"));
}

#[test]
fn the_port_is_free_while_servers_are_still_ending() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("exit");
    let mut gateway = serve(&sandbox, NEVER, json!({ "git": sandbox.mock("git", &["--exit-gate", &gate.path]) }));
    let mut idle = gateway.connect();
    gateway.signal(Signal::TERM);
    sandbox.journal("git").wait_for("eof", 1);
    idle.expect_eof();
    wait_until("the port to be free", || std::net::TcpListener::bind(gateway.address).is_ok());
    process::wait_at_rest(gateway.pid());
    gate.open();
    assert_stopped(&sandbox, &mut gateway, "sigterm");
}

#[test]
fn work_that_is_no_descendant_is_ended_by_the_stop_command() {
    for (signal, flags) in [(Signal::TERM, STUBBORN), (Signal::TERM, &[]), (Signal::KILL, STUBBORN)] {
        let sandbox = Sandbox::new();
        let mut container = Running::spawn(sandbox.command(mock_path()).args(["--idle", "--ignore-term"]));
        let stop = json!(["sh", "-c", r#"echo ran >> runs; kill -KILL "$0""#, container.pid().to_string()]);
        let docker = with(sandbox.mock("docker", flags), "stopCommand", stop);
        let mut gateway = serve(&sandbox, UNHURRIED, json!({ "docker": docker }));
        assert!(container.is_running());
        gateway.signal(signal);
        container.wait();
        wait_nothing_left(&sandbox);
        assert_eq!(sandbox.journal("docker").story()[..2], ["start", "eof"]);
        assert_eq!(std::fs::read_to_string(sandbox.path("runs")).unwrap(), "ran\n");
    }
}

#[test]
fn a_stop_command_that_hangs_is_killed() {
    let sandbox = Sandbox::new();
    let stop = sandbox.mock_command("stopper", &["--idle", "--ignore-term"]);
    let mut gateway = serve(&sandbox, BRIEF, json!({ "git": with(sandbox.mock("git", &[]), "stopCommand", stop) }));
    gateway.signal(Signal::TERM);
    assert_stopped(&sandbox, &mut gateway, "sigterm");
    assert!(gateway.log.text().contains("stopCommand did not finish in time"));
}
