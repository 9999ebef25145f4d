//! Parsers and writers for JSON, lines and HTTP. Nothing here does I/O.

pub(crate) mod chunked;
pub(crate) mod draft;
pub(crate) mod head;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod lines;
pub(crate) mod message;
pub(crate) mod mirrors;
pub(crate) mod response;
pub(crate) mod salvage;
pub(crate) mod scan;
pub(crate) mod template;
pub(crate) mod text;
