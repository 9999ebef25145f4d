//! Hooks, and every way to stop.

use crate::support::*;
use crate::{Embedded, named};
use mcploop::{Event, StopReason};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

/// Notes what happens, with the thread it happened on, and last its own drop.
struct Witness(Sender<(String, ThreadId)>);

impl Witness {
    fn note(&self, what: impl Into<String>) {
        let _ = self.0.send((what.into(), thread::current().id()));
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.note("dropped");
    }
}

/// A connection that the server has taken up, and that is between requests.
fn idle_connection(client: &Client) -> Connection {
    let mut connection = Connection::open(client.address);
    assert_eq!(connection.fetch(&client.prepare(1, "tools/call", tool("ping", json!({})))).status, 200);
    connection
}

#[test]
fn each_connection_closes_once_on_the_loop_before_the_callbacks_are_dropped() {
    let (sender, notes) = channel();
    let server = Embedded::start(move |builder| {
        let (hook, handler) = (Witness(sender.clone()), Witness(sender));
        hook.note("built");
        builder.tool(named("witness"), move |_, _| handler.note("called")).on_event(move |event| match event {
            Event::Opened { connection, address: Some(_), .. } => hook.note(format!("opened {connection}")),
            Event::Closed { connection, .. } => hook.note(format!("closed {connection}")),
            Event::Stopped { .. } => hook.note("stopped"),
            other => hook.note(format!("{other:?}")),
        })
    });
    let client = server.client(MODERN);
    drop(idle_connection(&client));
    idle_connection(&client).reset();
    let mut malformed = Connection::open(client.address);
    malformed.write("nonsense\r\n\r\n");
    malformed.read_to_eof();
    let mut idle = idle_connection(&client);
    let in_flight = client.begin_call("defer", json!({}));
    let _reply = server.reply();
    thread::spawn(move || drop(server)).join().unwrap();

    let (story, threads): (Vec<String>, Vec<ThreadId>) = notes.try_iter().unzip();
    assert!(threads.iter().all(|thread| *thread == threads[0]));
    let (connections, end) = story[1..].split_at(10);
    assert_eq!(end, ["stopped", "dropped", "dropped"], "{story:?}");
    for (at, note) in connections.iter().enumerate().filter(|(_, note)| note.starts_with("opened")) {
        let closed = note.replace("opened", "closed");
        assert_eq!(connections[at..].iter().filter(|note| **note == closed).count(), 1, "{story:?}");
    }
    assert_eq!(connections.iter().filter(|note| note.starts_with("opened")).count(), 5, "{story:?}");
    idle.expect_eof();
    assert_eq!(reason(&in_flight.response()), "shutting-down");
    assert!(std::net::TcpListener::bind(client.address).is_ok());
}

#[test]
fn a_handler_can_answer_and_stop() {
    let server = Embedded::start(|builder| {
        let handle = builder.handle();
        builder.tool(named("quit"), move |_, reply| {
            handle.stop();
            reply.text("bye");
        })
    });
    let client = server.client(MODERN);
    let mut idle = idle_connection(&client);
    assert_eq!(client.call_text("quit", json!({})), "bye");
    idle.expect_eof();
    assert_eq!(server.running.join().unwrap(), StopReason::HostRequest);
}

#[test]
fn a_handler_can_drop_its_own_server() {
    let place = Arc::new(Mutex::new(None::<mcploop::Running>));
    let shared = place.clone();
    let server = Embedded::start(|builder| {
        builder.tool(named("quit"), move |_, reply| {
            drop(shared.lock().unwrap().take());
            reply.text("bye");
        })
    });
    let client = server.client(MODERN);
    *place.lock().unwrap() = Some(server.running);
    let mut idle = idle_connection(&client);
    assert_eq!(client.call_text("quit", json!({})), "bye");
    idle.expect_eof();
    wait_until("the handler's drop", || Arc::strong_count(&place) == 1);
}

#[test]
fn answers_given_before_the_drop_are_delivered() {
    let server = Embedded::plain();
    let client = server.client(MODERN);
    let (calls, replies): (Vec<_>, Vec<_>) =
        (0..100).map(|_| (client.begin_call("defer", json!({})), server.reply())).unzip();
    replies.into_iter().for_each(|reply| reply.text("in time"));
    drop(server);
    calls.into_iter().for_each(|call| assert_eq!(text(&call.response()), "in time"));
}

#[test]
fn a_drain_lets_calls_finish() {
    let server = Embedded::plain();
    let call = server.client(MODERN).begin_call("defer", json!({}));
    let reply = server.reply();
    server.running.handle().drain(PATIENCE * 10);
    reply.text("finished");
    assert_eq!(text(&call.response()), "finished");
    assert_eq!(server.running.join().unwrap(), StopReason::HostRequest);
}

#[test]
fn a_destructor_that_panics_spares_the_rest_of_the_stop() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let (sender, notes) = channel();
    let server = Embedded::start(|builder| {
        let (first, second, witness) = (Bomb, Bomb, Witness(sender));
        builder
            .tool(named("first"), move |_, _| _ = &first)
            .tool(named("second"), move |_, _| _ = &second)
            .tool(named("witness"), move |_, _| witness.note("called"))
    });
    server.running.handle().stop();
    assert_eq!(server.running.join().unwrap(), StopReason::HostRequest);
    assert_eq!(notes.try_recv().unwrap().0, "dropped");
}
