//! The side that faces servers.
//!
//! A *server* is an entry of the config. It has *instances*: one for everyone, or one for each client or kind of window.
//! An instance keeps a catalog, a queue and subscribers across restarts. A *link* is one process of an instance.

mod attribution;
pub(super) mod catalog;
mod errands;
pub(super) mod fetch;
mod handshake;
mod inbound;
pub(super) mod instance;
pub(super) mod link;
pub(super) mod naming;
pub(super) mod native;
pub(super) mod roster;
mod stderr;
mod supervisor;
mod withdrawal;
