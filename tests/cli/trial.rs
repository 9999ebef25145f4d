//! `check`, `tools` and `call`.

use super::*;

#[test]
fn check_explains_each_failure() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("script", "#!/no/such/interpreter\n");
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let mut junk = sandbox.mock("junk", &["--banner", "Welcome!", "--mute"]);
    junk["startTimeoutSeconds"] = 2.into();
    let config = sandbox.config(&json!({"mcpServers": {
        "good": sandbox.mock("good", &[]),
        "command": {"command": "no-such-command"},
        "interpreter": {"command": script},
        "folder": {"command": mock_path(), "cwd": "/no/such/folder"},
        "early": sandbox.mock("early", &["--say", "no API key", "--exit", "3"]),
        "junk": junk,
        "variables": {"command": mock_path(), "envFile": "missing.env"},
    }}));
    let (code, stdout, _) = sandbox.run(&["check", "--json", "--config", &config]);
    assert_eq!(code, Some(1));
    let report = parse(&stdout);
    for (name, needles) in [
        ("good", &[r#""ok":true"#][..]),
        ("command", &["no-such-command"]),
        ("interpreter", &["/no/such/interpreter"]),
        ("folder", &["/no/such/folder"]),
        ("early", &["status 3", r#""output":["no API key"]"#]),
        ("junk", &["junk to stdout", "Welcome!"]),
        ("variables", &["missing.env"]),
    ] {
        let verdict = report["servers"].as_array().unwrap().iter().find(|verdict| verdict["name"] == name).unwrap();
        assert_eq!(verdict["ok"], name == "good");
        needles.iter().for_each(|needle| assert_contains(&verdict.to_string(), needle));
    }
    assert!(!process::exists(sandbox.journal("good").pid(1)));
}

#[test]
fn check_shows_progress_and_starts_lazy_servers_too() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("install");
    let mut slow = sandbox.mock("slow", &["--say", "downloading 40%", "--start-gate", &gate.path]);
    slow["lazy"] = true.into();
    let config = sandbox.config(&json!({"mcpServers": {"quick": sandbox.mock("quick", &[]), "slow": slow}}));
    let check = Running::spawn(&mut sandbox.mcploop(&["check", "--config", &config]));
    check.stdout.wait_for("ok    quick: connected (19 tools)");
    assert_contains(&check.log.wait_for("downloading 40%"), "slow: still starting");
    gate.open();
    let (code, stdout, _) = check.finish();
    assert_eq!((code, stdout.lines().last()), (Some(0), Some("2 servers checked, 0 failed")));
}

#[test]
fn an_interrupted_check_has_not_passed_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let mut check = Running::spawn(sandbox.mcploop(&["check", "--"]).args(sandbox.mock_command("a", &["--mute"])));
    let pid = sandbox.journal("a").pid(1);
    check.signal(Signal::INT);
    assert_eq!(check.wait().code(), Some(1));
    assert!(!process::exists(pid));
}

#[test]
fn a_trial_spares_a_running_server_that_its_stop_command_would_end() {
    let sandbox = Sandbox::new();
    let mut config = mocks(&sandbox, &["boxed", "plain"]);
    config["mcpServers"]["boxed"]["stopCommand"] = json!(["touch", sandbox.path("stopped")]);
    let mut gateway = Gateway::serve(&sandbox, config);
    gateway.wait_ready();
    let verdicts = succeed(&sandbox, &["check", "--config", "servers.json"]);
    assert_contains(&verdicts, "skip  boxed: it runs in an instance");
    assert_contains(&verdicts, "1 server checked, 0 failed, 1 skipped");
    expect_failure(&mut sandbox.mcploop(&["tools", "--config", "servers.json"]), 1, "boxed is skipped");
    assert_contains(&sandbox.run(&["tools"]).2, "starts servers of its own");
    assert_eq!(sandbox.journal("boxed").story(), ["start"]);
    assert!(!std::fs::exists(sandbox.path("stopped")).unwrap());
    gateway.stop();
    assert_contains(&succeed(&sandbox, &["check", "--config", "servers.json"]), "ok    boxed");
}

#[test]
fn tools_lists_what_works_and_fails_for_the_rest() {
    let sandbox = Sandbox::new();
    assert_contains(&succeed(&sandbox, &["tools"]), "demo__record-tasks  ");
    let config =
        sandbox.config(&json!({"mcpServers": {"a": sandbox.mock("a", &[]), "b": {"command": "no-such-command"}}}));
    let (code, stdout, stderr) = sandbox.run(&["tools", "--json", "--config", &config]);
    assert_eq!((code, &parse(&stdout)["tools"][0]["name"]), (Some(1), &json!("a__echo")));
    assert_contains(&stderr, "no-such-command");
}

#[test]
fn call_prints_the_result_and_its_status_tells_success() {
    let sandbox = Sandbox::new();
    assert_eq!(succeed(&sandbox, &["call", "demo__add", "{\"a\": 2,\n \"b\": 3}"]), "5\n");
    let (code, stdout, _) = sandbox.run(&["call", "demo__add"]);
    assert!(code == Some(1) && stdout.contains("`a`"), "{stdout}");
    expect_failure(&mut sandbox.mcploop(&["call", "subtract"]), 1, "`mcploop tools`");
    expect_failure(&mut sandbox.mcploop(&["call", "exit", r#"{"status":4}"#, "--", mock_path()]), 1, "status 4");
    let exact = r#"{"n":123456789012345678901234567890,"x":1.0}"#;
    assert_contains(&succeed(&sandbox, &["call", "mirror", exact, "--json", "--", mock_path()]), exact);
}

#[test]
fn call_takes_large_arguments_from_stdin() {
    let (sandbox, message) = (Sandbox::new(), "m".repeat(3_000_000));
    let file = std::fs::File::open(sandbox.write("arguments", json!({"message": message}).to_string())).unwrap();
    let (code, stdout, stderr) = spawn_reading(&mut sandbox.mcploop(&["call", "demo__echo", "-"]), file).finish();
    assert!(code == Some(0) && stdout.trim_end() == message, "{stderr}");
}

#[test]
fn call_does_not_wait_for_another_server() {
    let sandbox = Sandbox::new();
    let config =
        sandbox.config(&json!({"mcpServers": {"a": sandbox.mock("a", &[]), "b": sandbox.mock("b", &["--mute"])}}));
    assert_eq!(succeed(&sandbox, &["call", "a__echo", r#"{"message":"hi"}"#, "--config", &config]), "hi\n");
}
