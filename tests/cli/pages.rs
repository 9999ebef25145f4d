//! `/status`, `/metrics` and `/`. The interop suite shows them to a browser and to Prometheus' parser.

use super::*;

#[test]
fn metrics_and_history_count_each_call() {
    let gateway = serve_mocks(&Sandbox::new(), &["a"]);
    for _ in 0..3 {
        gateway.modern().call_text("a__echo", json!({"message": "hi"}));
    }
    gateway.modern().call("a__exit", json!({"status": 9}));

    let metrics = gateway.get("/metrics");
    assert!(metrics.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    for line in [
        r#"mcploop_calls_total{server="a",outcome="ok"} 3"#,
        r#"mcploop_calls_total{server="a",outcome="failed"} 1"#,
        r#"mcploop_call_duration_seconds_bucket{server="a",le="+Inf"} 4"#,
        r#"mcploop_call_duration_seconds_count{server="a"} 4"#,
        "# TYPE mcploop_server_restarts_total counter",
    ] {
        assert_contains(&metrics.body, &format!("\n{line}\n"));
    }
    assert_contains(gateway.status()["recentFailures"][0]["message"].as_str().unwrap(), "status 9");
    wait_until("the calls' second to end", || {
        let seconds = gateway.status()["history"]["seconds"].take();
        let total = |key: &str| seconds.as_array().unwrap().iter().map(|at| at[key].as_u64().unwrap()).sum::<u64>();
        (total("calls"), total("failed")) == (4, 1)
    });
}

#[test]
fn a_name_stays_text_in_every_page() {
    let (sandbox, name) = (Sandbox::new(), "<b>\"\\\n}");
    let gateway = Gateway::start(&sandbox, Gateway::command(&sandbox).args(["--name", name, "--", mock_path()]));
    gateway.wait_ready();
    assert_eq!(server_status(&gateway, name)["state"], "connected");
    assert_contains(&gateway.get("/metrics").body, r#"mcploop_server_processes{server="<b>\"\\\n}"} 1"#);
    assert_contains(&succeed(&sandbox, &["status"]), r#"<b>"\\n}"#);
    assert!(!gateway.get("/").body.contains(name));
}

#[test]
fn the_page_may_run_its_own_script_and_nothing_else() {
    use base64::Engine;
    let page = serve_mocks(&Sandbox::new(), &["a"]).get("/");
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    for (open, close) in [("<script type=\"module\">", "</script>"), ("<style>", "</style>")] {
        let inline = page.body.split_once(open).unwrap().1.split_once(close).unwrap().0;
        let digest = base64::engine::general_purpose::STANDARD.encode(hmac_sha256::Hash::hash(inline.as_bytes()));
        assert!(!inline.is_empty());
        assert_contains(policy, &format!("'sha256-{digest}'"));
    }
}
