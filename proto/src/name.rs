//! Ids are any bytes, but JSON, URLs and protobuf strings hold only text.
//!
//! An id that is UTF-8 is its own text. Any other byte is written as the private-use character
//! U+10FF00 + byte, and so are the bytes of those characters themselves, so every id reads back.

use std::borrow::Cow;

use crate::model::Id;

const ESCAPE_BASE: u32 = 0x10_FF00;
/// The first byte of every escape in UTF-8.
const ESCAPE_LEAD: u8 = 0xF4;

pub fn to_text(id: &Id) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(id)
        && !id.contains(&ESCAPE_LEAD)
    {
        return text.into();
    }
    let mut text = String::new();
    for chunk in id.utf8_chunks() {
        for character in chunk.valid().chars() {
            match unescape(character) {
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(escape));
    }
    text.into()
}

pub fn from_text(text: &str) -> Id {
    if !text.as_bytes().contains(&ESCAPE_LEAD) {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match unescape(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

fn escape(byte: u8) -> char {
    char::from_u32(ESCAPE_BASE + u32::from(byte)).expect("U+10FFFF is the last character")
}

/// ASCII is always valid, so it has no escape.
fn unescape(character: char) -> Option<u8> {
    let byte = u32::from(character).checked_sub(ESCAPE_BASE)? as u8;
    (!byte.is_ascii()).then_some(byte)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_id_reads_back(
            pieces in prop::collection::vec(prop_oneof![
                any::<u8>().prop_map(|byte| vec![byte]),
                any::<char>().prop_map(|c| c.to_string().into_bytes()),
                any::<u8>().prop_map(|byte| escape(byte).to_string().into_bytes()),
            ], 0..8)
        ) {
            let id = Id::from(pieces.concat());
            prop_assert_eq!(from_text(&to_text(&id)), id.clone());
        }
    }

    #[test]
    fn text_is_its_own_name() {
        assert_eq!(to_text(&"Zürich 🚕".into()), "Zürich 🚕");
        assert_eq!(to_text(&Id::new(b"a\xff")), "a\u{10FFFF}");
    }
}
