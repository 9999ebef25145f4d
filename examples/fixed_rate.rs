//! A game loop at 120 Hz that gives the server 200 µs of each frame. The handlers share the game's state without a lock.

use mcploop::{Builder, Reply, Tool};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

const FRAME: Duration = Duration::from_micros(8_333);
const BUDGET: Duration = Duration::from_micros(200);

#[derive(Default)]
struct Game {
    frame: u64,
    /// Calls that wait for the next frame.
    waiting: Vec<Reply>,
}

impl Game {
    fn step(&mut self) {
        self.frame += 1;
        for reply in self.waiting.drain(..) {
            reply.text(&self.frame.to_string());
        }
    }
}

fn main() -> std::io::Result<()> {
    let game = Rc::new(RefCell::new(Game::default()));
    let builder = Builder::new().name("game").http("127.0.0.1:0");
    let (shared, handle) = (game.clone(), builder.handle());
    let mut server = builder
        .tool(Tool::new("next-frame", "Waits for the next frame, and tells its number."), move |_, reply| {
            shared.borrow_mut().waiting.push(reply)
        })
        .tool(Tool::new("quit", "Ends the game."), move |_, reply| {
            reply.text("bye");
            handle.stop();
        })
        .bind()?;
    println!("listening on http://{}/mcp", server.local_addrs()[0]);

    let mut next_frame = Instant::now();
    while server.turn(BUDGET)?.is_none() {
        game.borrow_mut().step();
        next_frame += FRAME;
        std::thread::sleep(next_frame.saturating_duration_since(Instant::now()));
    }
    Ok(())
}
