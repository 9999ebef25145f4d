//! The server runs on a thread of its own, and hands slow work to the main thread.

use mcploop::{Builder, Reply, Tool, typed};
use std::sync::mpsc::{TrySendError, sync_channel};

const SCHEMA: &str = r#"{"type": "object", "properties": {"below": {"type": "integer"}}, "required": ["below"]}"#;

#[derive(serde::Deserialize)]
struct Job {
    below: u32,
}

fn main() -> std::io::Result<()> {
    let (jobs, queue) = sync_channel(16);
    let running = mcploop::spawn(move || {
        let builder = Builder::new().name("primes").http("127.0.0.1:0");
        let handle = builder.handle();
        // A handler must not block, so a full queue is an answer too.
        let enqueue = typed(move |job: Job, reply| {
            if let Err(TrySendError::Full((_, reply))) = jobs.try_send((job, reply)) {
                reply.fail("Too many jobs are waiting. Try again later.");
            }
        });
        let count = Tool::new("count-primes", "Counts the primes below a number.").input_schema(SCHEMA);
        builder.tool(count, enqueue).tool(Tool::new("quit", "Ends the program."), move |_, reply| {
            reply.text("bye");
            handle.stop();
        })
    })?;
    println!("listening on http://{}/mcp", running.local_addrs()[0]);

    // The stop drops the handlers, and with them the queue's only sender.
    for (job, reply) in queue {
        count_primes(job, reply);
    }
    running.join().map(drop)
}

fn count_primes(Job { below }: Job, reply: Reply) {
    let mut count = 0;
    for number in 2..below {
        if number % 10_000 == 0 {
            if reply.is_cancelled() {
                return;
            }
            reply.progress(number.into(), Some(below.into()), None);
        }
        count += u32::from((2..=number.isqrt()).all(|divisor| number % divisor != 0));
    }
    reply.text(&count.to_string());
}
