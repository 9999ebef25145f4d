//! The side that faces clients: HTTP, lines, sessions, and the checks that a message passes before it is a call.

mod access;
pub(super) mod batch;
mod endpoint;
pub(super) mod headers;
pub(super) mod http;
pub(super) mod intake;
pub(super) mod lines;
mod respond;
mod routes;
pub(super) mod session;
pub(super) mod session_id;
pub(super) mod sink;
pub(super) mod window;
