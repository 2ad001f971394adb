//! The patterns of `KEYS` and `MATCH`: `*`, `?`, `[a-z]`, `[^a]` and `\`, over bytes.

use super::{arguments::Arguments, reply::Refusal};

/// Matching takes up to the pattern's length times the name's.
const PATTERN_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy)]
pub struct Glob<'a>(&'a [u8]);

impl<'a> Glob<'a> {
    pub const ANY: Self = Self(b"*");

    pub fn parse(arguments: &mut Arguments<'a>) -> Result<Self, Refusal> {
        match arguments.bytes()? {
            pattern if pattern.len() <= PATTERN_BYTES_MAX => Ok(Self(pattern)),
            _ => Err(Refusal::err(format_args!(
                "a pattern takes at most {PATTERN_BYTES_MAX} bytes"
            ))),
        }
    }

    pub fn matches(self, mut name: &[u8]) -> bool {
        let mut pattern = self.0;
        // Only the latest star ever needs to take more.
        let mut retry = None;
        while let [byte, rest @ ..] = name {
            if let [b'*', after @ ..] = pattern {
                pattern = after;
                retry = Some((after, name));
            } else if let Some(after) = step(pattern, *byte) {
                (pattern, name) = (after, rest);
            } else if let Some((after, [_, rest @ ..])) = retry {
                (pattern, name) = (after, rest);
                retry = Some((after, rest));
            } else {
                return false;
            }
        }
        pattern.iter().all(|&byte| byte == b'*')
    }
}

/// The rest of the pattern, if its first element matches the byte.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = in_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => in_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

fn in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (a, b, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [a, b'-', b, rest @ ..] => (a, b, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        found |= (a.min(b)..=a.max(b)).contains(&&byte);
        class = rest;
    }
}

#[test]
fn patterns_match_as_in_redis() {
    for (pattern, yes, no) in [
        ("h?llo", "hello", "hllo"),
        ("h*l*o", "hlllo", "hello!"),
        ("h[ae]llo", "hallo", "hillo"),
        ("h[^e]llo", "hallo", "hello"),
        ("[c-a]*", "b", "d"),
        ("a\\*", "a*", "ab"),
        ("*a*a*a*a*a*a*a*a*b", "aaaaaaaab", &"a".repeat(4000)),
    ] {
        let glob = Glob(pattern.as_bytes());
        assert!(
            glob.matches(yes.as_bytes()) && !glob.matches(no.as_bytes()),
            "{pattern}"
        );
    }
}
