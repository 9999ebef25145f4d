//! The line reader, and the salvage of ids from lines that cannot be used.

use crate::wire::json::Json;
use crate::wire::keys::Key;
use crate::wire::lines::{Line, LineReader, recover_after_junk};
use crate::wire::message::Pool;
use crate::wire::salvage::Salvage;

const LIMIT: usize = 150;

pub fn check(input: &[u8]) {
    let (size, text) = super::split(input);
    let (mut pool, mut reader, mut lines) = (Pool::default(), LineReader::default(), Vec::new());
    for mut piece in text.chunks(size) {
        lines.extend(std::iter::from_fn(|| reader.next(&mut piece, LIMIT, &mut pool)));
    }
    lines.extend(reader.end_line(&mut pool));
    let expected: Vec<_> =
        text.split(|byte| *byte == b'\n').filter(|line| line.len() > LIMIT || !line.trim_ascii().is_empty()).collect();
    assert_eq!(lines.len(), expected.len());
    for (line, text) in lines.iter().zip(expected) {
        let salvage = Salvage::of(text);
        assert!(salvage.id().is_none_or(|id| pool.parse(id.0).is_ok()));
        match line {
            Line::TooLong(found) => assert!(text.len() > LIMIT && found.id() == salvage.id()),
            Line::Invalid(message, _) => {
                assert!(message.bytes() == text && pool.parse(text).is_err());
                assert!(
                    recover_after_junk(text, &mut pool)
                        .is_none_or(|(start, message)| message.bytes() == &text[start..])
                );
            }
            Line::Json(message) => {
                assert_eq!(message.bytes(), text);
                let is_plain = |id: &Json<'_>| !text.contains(&b'\\') && id.as_f64().is_none_or(|it| it.abs() < 1e300);
                if let Some(id) = message.id().filter(is_plain) {
                    assert_eq!((salvage.id(), salvage.has_method), (Some(id), message.has(Key::Method)));
                }
            }
        }
    }
}
