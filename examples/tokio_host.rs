//! A tokio program that drives the server from its own reactor, and answers from async tasks.
//!
//! The server's future is not `Send`. With a multi-threaded runtime, keep it in `main` as here, or use `mcploop::spawn`.

use mcploop::{Builder, Server, StopReason, Tool};
use std::io;
use std::time::Duration;
use tokio::io::{Interest, unix::AsyncFd};

const BUDGET: Duration = Duration::from_micros(500);

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let builder = Builder::new().name("kettle").http("127.0.0.1:0");
    let handle = builder.handle();
    let server = builder
        .tool(Tool::new("boil", "Boils water, which takes a moment."), |_, reply| {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                reply.text("boiled");
            });
        })
        .tool(Tool::new("quit", "Ends the program."), move |_, reply| {
            reply.text("bye");
            handle.stop();
        })
        .bind()?;
    println!("listening on http://{}/mcp", server.local_addrs()[0]);
    drive(server).await.map(drop)
}

async fn drive(server: Server) -> io::Result<StopReason> {
    #[allow(deprecated, reason = "its successor is unsafe; a server keeps its one descriptor open, so both are sound")]
    let mut server = AsyncFd::with_interest(server, Interest::READABLE)?;
    loop {
        if let Some(reason) = server.get_mut().turn(BUDGET)? {
            return Ok(reason);
        }
        match server.get_ref().timeout().unwrap_or(Duration::MAX) {
            Duration::ZERO => tokio::task::yield_now().await,
            timeout => {
                // Cleared before the turn, so that whatever arrives during it sets it again.
                if let Ok(ready) = tokio::time::timeout(timeout, server.readable()).await {
                    ready?.clear_ready();
                }
            }
        }
    }
}
