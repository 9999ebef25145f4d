//! A server that the host's own loop drives.

use crate::support::*;
use crate::{builder, named};
use mcploop::{Kind, Server};
use rustix::event::{PollFd, PollFlags, poll};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

fn is_readable(server: &Server, wait: Duration) -> bool {
    poll(&mut [PollFd::new(server, PollFlags::IN)], Some(&wait.try_into().unwrap())).unwrap() > 0
}

/// Turns only when the descriptor or the time-out says so, until `script` has ended on another thread.
fn drive(server: &mut Server, budget: Duration, script: impl FnOnce(Client) + Send) {
    let (client, handle) = (Client::new(server.local_addrs()[0], MODERN), server.handle());
    thread::scope(|scope| {
        let script = scope.spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| script(client)));
            handle.stop();
            outcome
        });
        while server.turn(budget).unwrap().is_none() {
            let timeout = server.timeout().filter(|timeout| *timeout < PATIENCE);
            assert!(is_readable(server, timeout.unwrap_or(PATIENCE)) || timeout.is_some(), "a wake-up was lost");
        }
        script.join().unwrap().unwrap();
    });
}

#[test]
fn the_descriptor_and_the_timeout_are_enough_whatever_the_budget() {
    for budget in [Duration::ZERO, Duration::from_micros(200), Duration::MAX] {
        let (sender, replies) = channel();
        let mut server = builder(sender).bind().unwrap();
        let calls = Rc::new(Cell::new(0));
        let counted = calls.clone();
        let count = move |_: mcploop::Request<'_>, reply: mcploop::Reply| {
            counted.set(counted.get() + 1);
            reply.after(Duration::from_millis(1), |reply| reply.text("counted"));
        };
        server.add(named("count"), count).unwrap();
        drive(&mut server, budget, move |client| {
            let calls: Vec<_> = (0..50).map(|_| client.begin_call("count", json!({}))).collect();
            calls.into_iter().for_each(|call| assert_eq!(text(&call.response()), "counted"));
            let call = client.begin_call("defer", json!({}));
            let large = "x".repeat(3 << 20);
            replies.recv_timeout(PATIENCE).unwrap().text(&large);
            assert!(text(&call.response()) == large);
        });
        assert_eq!((calls.get(), Rc::strong_count(&calls)), (50, 1));
    }
}

#[test]
fn an_idle_server_asks_for_no_turn() {
    let mut server = builder(channel().0).bind().unwrap();
    let settle = |server: &mut Server| {
        wait_until("rest", || {
            server.turn(Duration::MAX).unwrap().is_none() && server.timeout() != Some(Duration::ZERO)
        });
        assert!(!is_readable(server, Duration::ZERO));
    };
    settle(&mut server);
    assert_eq!(server.timeout(), None);
    assert!(server.remove(Kind::Tool, "ping"));
    assert!(is_readable(&server, Duration::ZERO));
    settle(&mut server);
}

#[test]
fn a_spent_budget_ends_the_turn() {
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    let builder = builder(channel().0).tool(named("count"), move |_, reply| {
        counted.set(counted.get() + 1);
        reply.text("counted");
    });
    let mut server = builder.bind().unwrap();
    let client = Client::new(server.local_addrs()[0], MODERN);
    let waiting: Vec<_> = (0..20).map(|_| client.begin_call("count", json!({}))).collect();
    wait_until("every call", || {
        let before = calls.get();
        server.turn(Duration::ZERO).unwrap();
        assert!(calls.get() - before <= 3, "{} calls in a turn without a budget", calls.get() - before);
        calls.get() == waiting.len()
    });
}

#[test]
fn dropping_it_answers_and_closes_without_another_turn() {
    let (sender, replies) = channel();
    let mut server = builder(sender).bind().unwrap();
    let client = Client::new(server.local_addrs()[0], MODERN);
    let mut begin = || {
        let call = client.begin_call("defer", json!({}));
        (call, wait_for("the call", || server.turn(Duration::MAX).ok().and(replies.try_recv().ok())))
    };
    let ((answered, reply), (mut unanswered, kept)) = (begin(), begin());
    reply.text("just in time");
    drop(server);
    assert!(kept.is_cancelled());
    assert_eq!(text(&answered.response()), "just in time");
    assert_eq!(reason(&unanswered.message()), "shutting-down");
    assert_eq!(unanswered.next_raw(), None);
    unanswered.connection.expect_eof();
}
