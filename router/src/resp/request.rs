//! Cuts a byte stream into commands, in place.
//!
//! A command is a flat array of bulk strings or an inline line, so nothing nests. No announced
//! length is allocated ahead of its bytes, and a long command is parsed once however it arrives.

use super::arguments::{Arguments, Span};

const ARGUMENTS_MAX: usize = 4 << 20;
const ARGUMENT_BYTES_MAX: usize = 16 << 20;
const INLINE_BYTES_MAX: usize = 64 << 10;
/// The buffer starts small and doubles whenever a read fills it, so that batches grow with load.
const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 512 << 10;

/// Why the stream cannot be followed any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    Protocol(&'static str),
    /// Another protocol. A web page can send HTTP to any port, with commands hidden further on.
    Foreign,
}

/// The bytes that a client has sent and that have not been run.
#[derive(Default)]
pub struct Requests {
    bytes: Vec<u8>,
    /// Where the next command starts.
    start: usize,
    /// A place to come back to. Bytes from here on are kept.
    mark: Option<usize>,
    /// The arguments found so far, relative to the start of their command.
    spans: Vec<Span>,
    /// For a command that is partly here: its number of arguments and the bytes already parsed.
    partial: Option<(usize, usize)>,
    /// An inline command's words, without their quotes.
    words: Vec<u8>,
}

impl Requests {
    /// The next command, if all of it is here. It has at least one argument, its name.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Arguments<'_>>, Broken> {
        loop {
            let start = self.start;
            let Some(&first) = self.bytes.get(start) else {
                return Ok(None);
            };
            let parsed = match first {
                b'*' => self.array(),
                _ => self.inline(),
            };
            let Some(len) = parsed? else {
                return Ok(None);
            };
            self.start += len;
            if !self.spans.is_empty() {
                let bytes = match first {
                    b'*' => &self.bytes[start..],
                    _ => &self.words,
                };
                return Ok(Some(Arguments::new(bytes, &self.spans)));
            }
        }
    }

    /// Keeps the commands from here on, until `rewind` or `unmark`.
    pub fn mark(&mut self) {
        self.mark = Some(self.start);
    }

    pub fn unmark(&mut self) {
        self.mark = None;
    }

    /// Gives the commands since `mark` again.
    pub fn rewind(&mut self) {
        self.start = self.mark.take().unwrap_or(self.start);
    }

    /// The buffer, with room to append to.
    pub fn space(&mut self) -> &mut Vec<u8> {
        let capacity = self.bytes.capacity();
        let was_filled = self.bytes.len() == capacity;
        let (kept, done) = (self.unrun_bytes(), self.mark.unwrap_or(self.start));
        // Moving no more than is freed keeps the copying linear under a long backlog.
        if kept <= done {
            self.bytes.drain(..done);
            self.start -= done;
            self.mark = self.mark.map(|_| 0);
        }
        if kept == 0 && capacity > READ_BYTES_MAX {
            *self = Self {
                mark: self.mark,
                ..Self::default()
            };
        } else if was_filled && 2 * capacity <= READ_BYTES_MAX {
            self.bytes.reserve_exact(2 * capacity - self.bytes.len());
        }
        if self.bytes.len() == self.bytes.capacity() {
            self.bytes.reserve(READ_BYTES_MIN);
        }
        &mut self.bytes
    }

    pub fn unrun_bytes(&self) -> usize {
        self.bytes.len() - self.mark.unwrap_or(self.start)
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    /// Parses `*2 $4 ECHO $2 hi`, and gives its length.
    #[inline]
    fn array(&mut self) -> Result<Option<usize>, Broken> {
        let bytes = &self.bytes[self.start..];
        let (count, mut at) = match self.partial.take() {
            Some(partial) => partial,
            None => {
                self.spans.clear();
                match length(bytes, 1, ARGUMENTS_MAX, "invalid multibulk length")? {
                    Some(header) => header,
                    None => return Ok(None),
                }
            }
        };
        while self.spans.len() < count {
            let Some(span) = bulk(bytes, at)? else {
                self.partial = Some((count, at));
                return Ok(None);
            };
            self.spans.push(span);
            at = span.1 as usize + 2;
        }
        Ok(Some(at))
    }

    /// Parses `ECHO "hi there"`, and gives its length.
    fn inline(&mut self) -> Result<Option<usize>, Broken> {
        let bytes = &self.bytes[self.start..];
        // TLS and STUN, which a page can also start, open with a control character.
        if bytes[0].is_ascii_control() && !bytes[0].is_ascii_whitespace() {
            return Err(Broken::Foreign);
        }
        let Some(len) = memchr::memchr(b'\n', &bytes[..bytes.len().min(INLINE_BYTES_MAX)]) else {
            if bytes.len() >= INLINE_BYTES_MAX {
                return Err(Broken::Protocol("too big inline request"));
            }
            return Ok(None);
        };
        let mut line = bytes[..len].trim_ascii();
        if let [.., b' ', b'H', b'T', b'T', b'P', b'/', _, b'.', _] = line {
            return Err(Broken::Foreign);
        }
        self.spans.clear();
        self.words.clear();
        while !line.is_empty() {
            let from = self.words.len() as u32;
            line = word(line, &mut self.words)
                .ok_or(Broken::Protocol("unbalanced quotes in request"))?
                .trim_ascii_start();
            self.spans.push((from, self.words.len() as u32));
        }
        Ok(Some(len + 1))
    }
}

#[inline]
fn bulk(bytes: &[u8], at: usize) -> Result<Option<Span>, Broken> {
    match bytes.get(at) {
        Some(b'$') => {}
        Some(_) => return Err(Broken::Protocol("expected '$'")),
        None => return Ok(None),
    }
    let Some((len, from)) = length(bytes, at + 1, ARGUMENT_BYTES_MAX, "invalid bulk length")?
    else {
        return Ok(None);
    };
    match bytes.get(from + len..from + len + 2) {
        Some(b"\r\n") => Ok(Some((from as u32, (from + len) as u32))),
        Some(_) => Err(Broken::Protocol("a bulk string outruns its length")),
        None => Ok(None),
    }
}

/// Reads digits and a line end. Gives their value and what follows them.
#[inline]
fn length(
    bytes: &[u8],
    from: usize,
    max: usize,
    invalid: &'static str,
) -> Result<Option<(usize, usize)>, Broken> {
    let (mut value, mut at) = (0, from);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'0'..=b'9' if at < from + 9 => value = value * 10 + usize::from(byte - b'0'),
            b'\r' if at > from && value <= max => match bytes.get(at + 1) {
                Some(b'\n') => return Ok(Some((value, at + 2))),
                Some(_) => return Err(Broken::Protocol(invalid)),
                None => break,
            },
            _ => return Err(Broken::Protocol(invalid)),
        }
        at += 1;
    }
    Ok(None)
}

/// Appends the line's first word to `out`, as `redis-cli` quotes it. Gives the rest of the line.
fn word<'a>(mut line: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let mut quote = None;
    loop {
        let (byte, rest) = match (quote, line) {
            (None, []) => return Some(line),
            (Some(_), []) => return None,
            (None, [space, ..]) if space.is_ascii_whitespace() => return Some(line),
            (None, [open @ (b'"' | b'\''), rest @ ..]) => {
                (quote, line) = (Some(*open), rest);
                continue;
            }
            (Some(open), [close, rest @ ..]) if open == *close => {
                return rest
                    .first()
                    .is_none_or(u8::is_ascii_whitespace)
                    .then_some(rest);
            }
            (Some(b'"'), [b'\\', b'x', high, low, rest @ ..])
                if let Some((high, low)) = hex(*high).zip(hex(*low)) =>
            {
                (high << 4 | low, rest)
            }
            (Some(b'"'), [b'\\', escaped, rest @ ..]) => match escaped {
                b'n' => (b'\n', rest),
                b'r' => (b'\r', rest),
                b't' => (b'\t', rest),
                b'b' => (8, rest),
                b'a' => (7, rest),
                other => (*other, rest),
            },
            (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        out.push(byte);
        line = rest;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    type Commands = Vec<Vec<Vec<u8>>>;

    fn parse(stream: &[u8], piece_len: usize) -> (Commands, Option<Broken>) {
        let (mut requests, mut commands) = (Requests::default(), Vec::new());
        for piece in stream.chunks(piece_len) {
            requests.space().extend_from_slice(piece);
            loop {
                match requests.next() {
                    Ok(Some(arguments)) => commands.push(arguments.map(Vec::from).collect()),
                    Ok(None) => break,
                    Err(broken) => return (commands, Some(broken)),
                }
            }
            assert!(requests.held_bytes() <= 8 * stream.len() + 4 * READ_BYTES_MIN);
        }
        (commands, None)
    }

    #[test]
    fn fuzzed_streams_parse_alike_however_they_are_cut() {
        const TELLING: &[u8] = b"*$\r\n019-\"'\\x \0";
        let mut outcomes = [0; 2];
        for seed in 0..5000 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let byte = |rng: &mut SmallRng| match rng.random() {
                true => TELLING[rng.random_range(..TELLING.len())],
                false => rng.random(),
            };
            let (mut stream, mut commands) = (Vec::new(), Commands::new());
            for _ in 0..rng.random_range(1..4) {
                let command: Vec<Vec<u8>> = (0..rng.random_range(1..4))
                    .map(|_| {
                        (0..rng.random_range(0..12))
                            .map(|_| byte(&mut rng))
                            .collect()
                    })
                    .collect();
                if rng.random() {
                    stream.extend(format!("*{}\r\n", command.len()).bytes());
                    for argument in &command {
                        stream.extend(format!("${}\r\n", argument.len()).bytes());
                        stream.extend(argument.iter().chain(b"\r\n"));
                    }
                } else {
                    for argument in &command {
                        stream.extend(format!("\"{}\" ", argument.escape_ascii()).bytes());
                    }
                    stream.extend(b"\r\n");
                }
                commands.push(command);
            }
            let piece_len = rng.random_range(1..20);
            assert_eq!(parse(&stream, piece_len), (commands, None), "seed {seed}");

            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(..stream.len());
                let replacement = vec![byte(&mut rng); [0, 1, 1, 7][rng.random_range(..4usize)]];
                stream.splice(at..=at, replacement);
            }
            let whole = parse(&stream, stream.len());
            assert_eq!(parse(&stream, piece_len), whole, "seed {seed}");
            outcomes[usize::from(whole.1.is_some())] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
    }

    #[test]
    fn oversized_and_nested_requests_are_refused_at_once() {
        let long_line = vec![b'a'; INLINE_BYTES_MAX];
        for stream in [
            &b"*99999999999"[..],
            b"*5000000\r\n",
            b"*1\r\n$99999999\r\n",
            b"*1\r\n$-1\r\n",
            b"*1\r\n*1\r\n",
            b"ECHO \"open\r\n",
            &long_line,
        ] {
            let (commands, broken) = parse(stream, 1000);
            assert!(commands.is_empty() && matches!(broken, Some(Broken::Protocol(_))));
        }
    }

    #[test]
    fn nothing_from_a_browser_is_run() {
        for stream in [
            &b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nFLUSHALL\r\n"[..],
            b"DEL /key HTTP/1.1\r\n",
            b"\x16\x03\x01\nFLUSHALL\n",
            b"\x00\x03\x00\x10\nFLUSHALL\n",
        ] {
            assert_eq!(parse(stream, 3), (vec![], Some(Broken::Foreign)));
        }
    }
}
