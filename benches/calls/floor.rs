//! The floor: a bare poll loop that reads a request and writes a canned reply, in as few system calls as that takes.

use crate::support::Result;
use crate::support::call::canned_result;
use memchr::memmem::Finder;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rustix::net::{SendFlags, send, sockopt};
use slab::Slab;
use std::io::{ErrorKind, Read};

pub const MODE: &str = "--serve-as-floor";
const LISTENER: Token = Token(usize::MAX);

/// Holds the reply back until the close, so that both travel in one packet.
#[cfg(target_os = "linux")]
const LAST_WRITE: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const LAST_WRITE: SendFlags = SendFlags::empty();

struct Floor {
    request: Vec<u8>,
    reply: String,
    close: Finder<'static>,
}

impl Floor {
    /// Tells whether the connection stays open. On loopback a small request arrives whole.
    fn serve(&mut self, mut stream: &TcpStream) -> bool {
        match stream.read(&mut self.request) {
            Ok(0) => false,
            Ok(length) => {
                let is_last = self.close.find(&self.request[..length]).is_some();
                let flags = if is_last { LAST_WRITE } else { SendFlags::empty() };
                send(stream, self.reply.as_bytes(), flags).is_ok() && !is_last
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }
}

/// Serves until it is killed.
pub fn serve() -> Result<()> {
    let body = canned_result();
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len());
    let mut floor = Floor { request: vec![0; 4096], reply: reply + &body, close: Finder::new("Connection: close") };
    let mut listener = TcpListener::bind(([127, 0, 0, 1], 0).into())?;
    // Accepted sockets inherit this.
    sockopt::set_tcp_nodelay(&listener, true)?;
    let (mut poll, mut events, mut streams) = (Poll::new()?, Events::with_capacity(256), Slab::new());
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    if floor.serve(&stream) {
                        poll.registry().register(&mut stream, Token(streams.vacant_key()), Interest::READABLE)?;
                        streams.insert(stream);
                    }
                }
            } else if !floor.serve(&streams[event.token().0]) {
                streams.remove(event.token().0);
            }
        }
    }
}
