//! Replies that outlive their handler.

use crate::support::*;
use crate::{ERAS, Embedded, named};
use mcploop::LogLevel;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

fn watched(tool: &str) -> Value {
    json!({"name": tool, "_meta": {"progressToken": "watch"}})
}

#[test]
fn many_threads_answer_their_own_calls() {
    let server = Embedded::start(|builder| {
        builder.tool(named("far"), |request, reply| {
            let number = request.raw_argument("n").unwrap().to_owned();
            thread::spawn(move || reply.text(&number));
        })
    });
    for client in ERAS.map(|era| server.client(era)) {
        let calls: Vec<_> = (0..100).map(|n| client.begin_call("far", json!({"n": n}))).collect();
        for (n, call) in calls.into_iter().enumerate() {
            assert_eq!(text(&call.response()), n.to_string());
        }
    }
}

#[test]
fn messages_keep_their_order_across_threads() {
    let server = Embedded::start(|builder| {
        builder.tool(named("mixed"), |_, reply| {
            reply.progress(1.0, None, None);
            thread::scope(|scope| _ = scope.spawn(|| reply.progress(2.0, Some(3.0), Some("far"))));
            reply.progress(3.0, None, None);
            reply.text("done");
        })
    });
    for client in ERAS.map(|era| server.client(era)) {
        let messages = client.begin("tools/call", watched("mixed")).rest();
        let progress: Vec<_> = messages.iter().map(|message| message["params"]["progress"].as_f64()).collect();
        assert_eq!(progress, [Some(1.0), Some(2.0), Some(3.0), None]);
        assert_eq!(
            messages[1]["params"],
            json!({"progressToken": "watch", "progress": 2.0, "total": 3.0, "message": "far"})
        );
        assert_eq!(text(&messages[3]), "done");
    }
}

#[test]
fn notifications_go_only_to_a_client_that_wants_them() {
    let server = Embedded::plain();
    let client = server.client(MODERN);
    let silent = client.begin_call("defer", json!({}));
    let reply = server.reply();
    assert!(!reply.progress(1.0, None, None) && !reply.log(LogLevel::Error, "unwanted"));
    reply.text("done");
    assert_eq!(silent.rest().len(), 1);

    let mut params = watched("defer");
    params["_meta"][reserved("logLevel")] = "info".into();
    let mut listening = client.begin("tools/call", params);
    let reply = server.reply();
    assert!(!reply.progress(f64::NAN, None, None));
    reply.log(LogLevel::Debug, "too fine");
    assert!(reply.log(LogLevel::Warning, "wanted"));
    assert_eq!(listening.message()["params"]["data"], "wanted");
}

#[test]
fn a_sender_does_not_wait_for_a_loop_that_is_stuck() {
    let (entered, on_entered) = channel();
    let (resume, on_resume) = channel::<()>();
    let server = Embedded::start(move |builder| {
        builder.tool(named("stick"), move |_, reply| {
            entered.send(()).unwrap();
            reply.text(if on_resume.recv_timeout(PATIENCE).is_ok() { "resumed" } else { "the sender waited" });
        })
    });
    let client = server.client(MODERN);
    let call = client.begin("tools/call", watched("defer"));
    let reply = server.reply();
    let stuck = client.begin_call("stick", json!({}));
    on_entered.recv_timeout(PATIENCE).unwrap();

    let accepted = (0..10_000).filter(|step| reply.progress(f64::from(*step), None, None)).count();
    assert_eq!(accepted, 256);
    reply.text("there is always room for the answer");
    resume.send(()).unwrap();
    assert_eq!(text(&stuck.response()), "resumed");
    assert_eq!(text(&call.response()), "there is always room for the answer");
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_call_lets_the_loop_sleep_and_its_reply_wakes_it() {
    let server = Embedded::start(|builder| {
        builder.tool(named("thread"), |_, reply| reply.text(&rustix::thread::gettid().as_raw_pid().to_string()))
    });
    let client = server.client(LEGACY);
    let status = format!("/proc/self/task/{}/status", client.call_text("thread", json!({})));
    let wake_ups = || {
        let status = std::fs::read_to_string(&status).unwrap();
        status.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).unwrap().to_owned()
    };
    let call = client.begin_call("defer", json!({}));
    let reply = server.reply();
    // A legacy call outlives its connection, whose heartbeats would wake the loop.
    drop(call);
    let (mut last, mut unchanged) = (wake_ups(), 0);
    wait_until("the loop to sleep", || {
        let previous = std::mem::replace(&mut last, wake_ups());
        unchanged = if previous == last { unchanged + 1 } else { 0 };
        unchanged == 20
    });
    let (woken, on_woken) = channel();
    reply.after(Duration::ZERO, move |_| woken.send(()).unwrap());
    on_woken.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_dropped_reply_answers_with_an_error() {
    let server = Embedded::start(|builder| builder.tool(named("forget"), |_, _| {}));
    for client in ERAS.map(|era| server.client(era)) {
        assert_eq!(reason(&client.call("forget", json!({}))), "reply-dropped");
        let call = client.begin_call("defer", json!({}));
        drop(server.reply());
        assert_eq!(reason(&call.response()), "reply-dropped");
    }
}

#[test]
fn a_cancellation_shows_and_a_late_answer_reaches_nobody() {
    let server = Embedded::plain();
    for client in ERAS.map(|era| server.client(era)) {
        let call = client.send(&client.prepare(7, "tools/call", tool("defer", json!({}))));
        let stale = server.reply();
        assert!(!stale.is_cancelled());
        match client.is_modern() {
            true => drop(call),
            false => client.notify("notifications/cancelled", json!({"requestId": 7})),
        }
        wait_until("the cancellation", || stale.is_cancelled());

        let next = client.begin_call("defer", json!({}));
        let fresh = server.reply();
        assert!(!fresh.is_cancelled());
        stale.text("stale");
        fresh.text("fresh");
        assert_eq!(text(&next.response()), "fresh");
    }
}

#[test]
fn a_timer_runs_on_the_loop_and_ends_with_its_call() {
    let (alive, on_dropped) = channel::<()>();
    let (set, on_set) = channel();
    let server = Embedded::start(move |builder| {
        let (mut alive, loop_thread) = (Some(alive), thread::current().id());
        builder
            .tool(named("soon"), move |_, reply| {
                reply.after(Duration::from_millis(5), move |reply| {
                    reply.structured(&(thread::current().id() == loop_thread))
                })
            })
            .tool(named("never"), move |_, reply| {
                let alive = alive.take().unwrap();
                reply.after(Duration::MAX, move |_| alive.send(()).unwrap());
                set.send(()).unwrap();
            })
    });
    let client = server.client(MODERN);
    let never = client.begin_call("never", json!({}));
    on_set.recv_timeout(PATIENCE).unwrap();
    assert_eq!(client.call_text("soon", json!({})), "true");
    drop(never);
    assert_eq!(on_dropped.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn replies_and_handles_are_harmless_after_the_stop() {
    let server = Embedded::plain();
    let call = server.client(MODERN).begin("tools/call", watched("defer"));
    let (reply, handle) = (server.reply(), server.running.handle());
    drop(server);
    assert_eq!(reason(&call.response()), "shutting-down");

    assert!(reply.is_cancelled());
    assert!(!reply.progress(1.0, None, None));
    reply.after(Duration::ZERO, |_| panic!("the loop is gone"));
    let (alive, on_dropped) = channel::<()>();
    handle.add(named("late"), move |_, _| alive.send(()).unwrap()).unwrap();
    assert_eq!(on_dropped.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    handle.stop();
}
