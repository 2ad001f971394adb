//! Tokens, and what their holders may do.
//!
//! A token file has one token per line: `NAME ROLE SECRET [collections=A,B*] [rate=N]`.
//! No secret is ever printed, not even in an error about the line that holds it.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::{Hash, Hasher},
    num::NonZeroU32,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use nearby_proto::model::{Error, ErrorKind, Id, check_length};
use subtle::ConstantTimeEq;

/// The shortest secret: anything shorter could be guessed over a fast network.
const SECRET_BYTES_MIN: usize = 16;
/// How much of its rate a rested token may spend at once.
const BURST: Duration = Duration::from_secs(1);

/// Each role includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Write,
    Admin,
}

/// What one token allows.
#[derive(Debug)]
pub struct Grant {
    /// Stands for the token in logs and errors.
    pub name: Arc<str>,
    pub role: Role,
    /// `None` allows every collection. A pattern that ends in `*` is a prefix.
    collections: Option<Vec<String>>,
    rate: Option<Rate>,
}

/// The tokens that a router accepts.
#[derive(Clone, Debug)]
pub struct Tokens(HashMap<Secret, Arc<Grant>>);

/// What is wrong with a token file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidTokens {
    #[error("it holds no token; write one per line, as NAME ROLE SECRET")]
    Empty,
    #[error("line {0}: {1}")]
    Line(usize, String),
}

/// Found by a randomly keyed hash and compared in constant time, so timing reveals no prefix.
#[derive(Clone)]
struct Secret(Box<[u8]>);

/// A leaky bucket that may go into debt, so that a batch of any size passes and is paid for.
#[derive(Debug)]
struct Rate {
    per_second: NonZeroU32,
    origin: Instant,
    /// Nanoseconds from `origin` to the time when all that was spent is paid off.
    paid_at_ns: AtomicU64,
}

impl Tokens {
    pub(super) fn find(&self, secret: &str) -> Option<&Arc<Grant>> {
        self.0.get(&Secret(secret.as_bytes().into()))
    }
}

impl Grant {
    /// What everyone holds where there are no tokens.
    pub fn unlimited() -> Self {
        Self {
            name: "anonymous".into(),
            role: Role::Admin,
            collections: None,
            rate: None,
        }
    }

    #[inline]
    pub fn covers_all(&self) -> bool {
        self.collections.is_none()
    }

    #[inline]
    pub fn covers(&self, collection: &[u8]) -> bool {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => collection.starts_with(prefix.as_bytes()),
            None => collection == pattern.as_bytes(),
        };
        (self.collections.as_ref()).is_none_or(|patterns| patterns.iter().any(matches))
    }

    #[inline]
    pub fn has(&self, role: Role) -> Result<(), Error> {
        if self.role >= role {
            return Ok(());
        }
        let held = self.role;
        Err(self.forbidden(format_args!("has the {held} role, and this needs {role}")))
    }

    #[inline]
    pub fn allows(&self, role: Role, collection: &Id) -> Result<(), Error> {
        check_length("collection", collection)?;
        if self.covers(collection) {
            return self.has(role);
        }
        Err(self.forbidden(format_args!("does not cover collection {collection:?}")))
    }

    pub fn allows_everywhere(&self, role: Role) -> Result<(), Error> {
        if self.covers_all() {
            return self.has(role);
        }
        Err(self.forbidden("covers only some collections, and this concerns them all"))
    }

    #[cold]
    fn forbidden(&self, why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Forbidden, format!("token {:?} {why}", self.name))
    }

    /// Counts operations against the token's rate.
    ///
    /// # Errors
    /// The token is over its rate for this much longer. Nothing was counted.
    #[inline]
    pub fn spend(&self, operations: usize, now: Instant) -> Result<(), Duration> {
        let Some(rate) = &self.rate else {
            return Ok(());
        };
        let now_ns = now.saturating_duration_since(rate.origin).as_nanos() as u64;
        let allowed_ns = now_ns + BURST.as_nanos() as u64;
        let price_ns = (operations as u64 * 1_000_000_000).div_ceil(rate.per_second.get().into());
        let spend =
            |paid_at_ns: u64| (paid_at_ns < allowed_ns).then(|| paid_at_ns.max(now_ns) + price_ns);
        (rate.paid_at_ns)
            .try_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            .map(drop)
            .map_err(|paid_at_ns| Duration::from_nanos(paid_at_ns - allowed_ns + 1))
    }
}

impl FromStr for Tokens {
    type Err = InvalidTokens;

    fn from_str(text: &str) -> Result<Self, InvalidTokens> {
        let mut tokens = HashMap::new();
        let mut names = HashSet::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let words = line.split_whitespace();
            let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
            if words.is_empty() {
                continue;
            }
            let invalid = |why| InvalidTokens::Line(number, why);
            let (secret, grant) = parse_line(&words).map_err(invalid)?;
            if !names.insert(words[0]) {
                return Err(invalid("an earlier token has this name".into()));
            }
            if tokens.insert(secret, Arc::new(grant)).is_some() {
                return Err(invalid("an earlier token has this secret".into()));
            }
        }
        if tokens.is_empty() {
            return Err(InvalidTokens::Empty);
        }
        Ok(Self(tokens))
    }
}

fn parse_line(words: &[&str]) -> Result<(Secret, Grant), String> {
    let [name, role, secret, options @ ..] = words else {
        return Err("write NAME ROLE SECRET [collections=A,B*] [rate=N]".into());
    };
    let role = match *role {
        "read" => Role::Read,
        "write" => Role::Write,
        "admin" => Role::Admin,
        _ => return Err("the second word is the role: read, write or admin".into()),
    };
    // A line that lacks its secret must not make a secret of its first option.
    let is_option = secret.starts_with("collections=") || secret.starts_with("rate=");
    if is_option || secret.len() < SECRET_BYTES_MIN || !secret.bytes().all(|b| b.is_ascii_graphic())
    {
        return Err(format!(
            "the third word is the secret: {SECRET_BYTES_MIN} or more ASCII characters, \
             such as `openssl rand -hex 24` prints"
        ));
    }
    let mut grant = Grant {
        name: (*name).into(),
        role,
        collections: None,
        rate: None,
    };
    for option in options {
        match option.split_once('=') {
            Some(("collections", list)) if grant.collections.is_none() => {
                if list.split(',').any(str::is_empty) {
                    return Err("collections= takes names with commas between them".into());
                }
                grant.collections = Some(list.split(',').map(str::to_owned).collect());
            }
            Some(("rate", rate)) if grant.rate.is_none() => {
                grant.rate = Some(Rate {
                    per_second: (rate.parse())
                        .map_err(|_| "rate= takes a number of operations per second, from 1")?,
                    origin: Instant::now(),
                    paid_at_ns: AtomicU64::new(0),
                });
            }
            _ => return Err("only collections= and rate= may follow the secret, once each".into()),
        }
    }
    Ok((Secret(secret.as_bytes().into()), grant))
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Eq for Secret {}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef";

    fn grant(options: &str) -> Arc<Grant> {
        let text = format!("# tokens\n\napp write {SECRET} {options} # the app\r\n");
        let tokens: Tokens = text.parse().unwrap();
        assert!(tokens.find(&SECRET[1..]).is_none());
        assert!(!format!("{tokens:?}").contains(SECRET));
        tokens.find(SECRET).unwrap().clone()
    }

    #[test]
    fn a_pattern_is_a_name_or_a_prefix() {
        let grant = grant("collections=drivers,fleet:*");
        assert!(grant.covers(b"drivers") && grant.covers(b"fleet:7"));
        assert!(!grant.covers(b"drivers2") && !grant.covers(b"fleet") && !grant.covers(b""));
    }

    #[test]
    fn a_bad_line_is_named_without_its_secret() {
        for line in [
            format!("{SECRET} app write"),
            format!("app {SECRET} write"),
            format!("app write {SECRET} {SECRET}"),
            format!("app write {SECRET} rate=0"),
            format!("app write {SECRET} collections="),
            format!("first write {SECRET}"),
            "app write collections=drivers,riders".to_owned(),
            "app write short".to_owned(),
            "app read another-long-secret".to_owned(),
        ] {
            let text = format!("first read another-long-secret\n{line}");
            let error = text.parse::<Tokens>().unwrap_err().to_string();
            assert!(error.starts_with("line 2: "), "{line}: {error}");
            assert!(!error.contains(SECRET));
        }
        assert_eq!(
            "# none".parse::<Tokens>().unwrap_err(),
            InvalidTokens::Empty
        );
    }

    #[test]
    fn a_rate_allows_a_second_at_once_and_collects_debts() {
        let grant = grant("rate=100");
        let now = Instant::now();
        assert_eq!(
            (0..200).filter(|_| grant.spend(1, now).is_ok()).count(),
            100
        );

        let later = now + Duration::from_secs(60);
        grant.spend(1000, later).unwrap();
        let wait = grant.spend(1, later).unwrap_err();
        assert_eq!(wait.as_secs(), 9);
        grant.spend(1, later + wait).unwrap();
    }
}
