//! Parsers and writers for JSON, lines and HTTP. Nothing here does I/O.

pub(crate) mod template;
