//! `GEOADD` and `ZREM`. A run of them becomes one batch of writes.

use std::mem;

use nearby_proto::json;
use nearby_proto::model::{
    Attributes, Change, Condition, Error, ErrorKind, Expiry, Key, Outcome, Put, Write, Written,
    limits::{BATCH_WRITES_MAX, TTL_MAX_MS},
};

use super::{
    arguments::{Arguments, Keyword},
    deadline, geometry,
    reply::{Refusal, Replies},
};
use crate::Router;

#[derive(Default)]
pub struct Writes {
    writes: Vec<Write>,
    commands: Vec<Pending>,
}

/// A command that waits for the next `len` results.
struct Pending {
    len: usize,
    /// With `CH`, each member's new cell.
    cells: Vec<u64>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.writes.len() >= BATCH_WRITES_MAX
    }

    /// `GEOADD key [NX|XX] [CH] [EX s|PX ms|PERSIST] [ATTRIBUTES json] lon lat member ...`
    #[inline]
    pub fn add(&mut self, mut arguments: Arguments<'_>) -> Result<(), Refusal> {
        let collection = arguments.id()?;
        let options = Options::parse(&mut arguments)?;
        let len = arguments.len() / 3;
        if len == 0 || !arguments.len().is_multiple_of(3) {
            return Err(Refusal::SYNTAX);
        }
        let mut cells = Vec::new();
        self.extend(len, || {
            let point = geometry::rounded(arguments.point()?);
            if options.count_moves {
                cells.push(geometry::hash(point));
            }
            let put = Put {
                point,
                attributes: options.attributes.clone(),
                expiry: options.expiry,
                condition: options.condition,
            };
            let key = Key::new(&collection, &arguments.id()?);
            Ok(Write::new(key, Change::Put(put)))
        })?;
        self.commands.push(Pending { len, cells });
        Ok(())
    }

    /// `ZREM key member ...`
    pub fn remove(&mut self, mut arguments: Arguments<'_>) -> Result<(), Refusal> {
        let collection = arguments.id()?;
        let len = arguments.len();
        self.extend(len, || Ok(Write::delete(&collection, &arguments.id()?)))?;
        let cells = Vec::new();
        self.commands.push(Pending { len, cells });
        Ok(())
    }

    /// Adds all of a command's writes, or none.
    #[inline]
    fn extend(
        &mut self,
        len: usize,
        mut parse: impl FnMut() -> Result<Write, Refusal>,
    ) -> Result<(), Refusal> {
        let before = self.writes.len();
        for _ in 0..len {
            let write = parse().inspect_err(|_| self.writes.truncate(before))?;
            self.writes.push(write);
        }
        Ok(())
    }

    pub async fn run(&mut self, router: &Router, replies: &mut Replies) {
        let len = self.writes.len();
        let writes = mem::replace(&mut self.writes, Vec::with_capacity(len.min(1024)));
        let results = write(router, writes).await;
        let mut rest = &results[..];
        for command in self.commands.drain(..) {
            let results = rest.split_off(..command.len).expect("one result per write");
            match command.count(results) {
                Ok(count) => replies.count(count),
                Err(refusal) => replies.refuse(refusal),
            }
        }
    }
}

/// Gives each part of a very long command a deadline of its own.
async fn write(router: &Router, writes: Vec<Write>) -> Vec<Result<Written, Error>> {
    if writes.len() <= BATCH_WRITES_MAX {
        return router.write(writes, None, deadline()).await;
    }
    let mut results = Vec::with_capacity(writes.len());
    for part in writes.chunks(BATCH_WRITES_MAX) {
        results.extend(router.write(part.to_vec(), None, deadline()).await);
    }
    results
}

impl Pending {
    #[inline]
    fn count(&self, results: &[Result<Written, Error>]) -> Result<usize, Refusal> {
        let mut count = 0;
        for (at, result) in results.iter().enumerate() {
            let written = result.as_ref().map_err(|error| failure(error, results))?;
            count += usize::from(match written.outcome {
                Outcome::Created | Outcome::Deleted => true,
                Outcome::Updated => (self.cells.get(at))
                    .is_some_and(|&cell| written.previous.map(geometry::hash) != Some(cell)),
                Outcome::Exists | Outcome::Missing | Outcome::Outdated => false,
            });
        }
        Ok(count)
    }
}

/// Says "not applied" only if that holds for every member.
#[cold]
fn failure(first: &Error, results: &[Result<Written, Error>]) -> Refusal {
    if results.iter().any(Result::is_ok) {
        return Refusal::partly(first);
    }
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    let unknown = errors.find(|error| error.kind() == ErrorKind::OutcomeUnknown);
    unknown.unwrap_or(first).clone().into()
}

#[derive(Default)]
struct Options {
    condition: Condition,
    count_moves: bool,
    expiry: Expiry,
    attributes: Option<Attributes>,
}

impl Options {
    #[inline]
    fn parse(arguments: &mut Arguments<'_>) -> Result<Self, Refusal> {
        let mut options = Self::default();
        while let Some(word @ [b'A'..=b'z', ..]) = arguments.peek() {
            let mut rest = arguments.clone();
            rest.next();
            match (Keyword::new(word).get(), options.condition, options.expiry) {
                (b"nx", Condition::IfPresent, _) | (b"xx", Condition::IfAbsent, _) => {
                    return Err(Refusal::SYNTAX);
                }
                (b"nx", ..) => options.condition = Condition::IfAbsent,
                (b"xx", ..) => options.condition = Condition::IfPresent,
                (b"ch", ..) => options.count_moves = true,
                (b"ex", _, Expiry::Keep) => options.expiry = time_to_live(&mut rest, 1000)?,
                (b"px", _, Expiry::Keep) => options.expiry = time_to_live(&mut rest, 1)?,
                (b"persist", _, Expiry::Keep) => options.expiry = Expiry::Never,
                (b"attributes", ..) => options.attributes = Some(attributes(rest.bytes()?)?),
                _ => break,
            }
            *arguments = rest;
        }
        Ok(options)
    }
}

fn attributes(text: &[u8]) -> Result<Attributes, Refusal> {
    let invalid = |cause| Refusal::err(format_args!("ATTRIBUTES takes a JSON object: {cause}"));
    Ok(json::attributes(
        &serde_json::from_slice(text).map_err(invalid)?,
    )?)
}

fn time_to_live(arguments: &mut Arguments<'_>, unit_ms: u64) -> Result<Expiry, Refusal> {
    match u64::try_from(arguments.integer()?).map(|ttl| ttl.saturating_mul(unit_ms)) {
        Ok(ttl_ms @ 1..=TTL_MAX_MS) => Ok(Expiry::AfterMs(ttl_ms)),
        _ => Err(Refusal::err("invalid expire time in 'geoadd' command")),
    }
}
