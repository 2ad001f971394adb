//! `GEOPOS`, `GEOHASH`, `GEODIST`, `ZSCORE` and `ZMSCORE`. A run of them becomes one batch of gets.

use nearby_proto::model::{Consistency, Error, Key, Object, limits::BATCH_WRITES_MAX};

use super::{
    arguments::Arguments,
    command::Command,
    deadline, geometry,
    reply::{Refusal, Replies},
};
use crate::Router;

#[derive(Default)]
pub struct Gets {
    keys: Vec<Key>,
    commands: Vec<Pending>,
}

/// A command that waits for the next `len` objects.
struct Pending {
    command: Command,
    len: usize,
    unit_m: f64,
}

pub struct Got {
    commands: Vec<Pending>,
    objects: Vec<Result<Option<Object>, Error>>,
}

impl Gets {
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.keys.len() >= BATCH_WRITES_MAX
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn add(&mut self, command: Command, mut arguments: Arguments<'_>) -> Result<(), Refusal> {
        let collection = arguments.id()?;
        let (mut len, mut unit_m) = (arguments.len(), 1.0);
        if command == Command::GeoDist && len > 2 {
            if len > 3 {
                return Err(Refusal::SYNTAX);
            }
            let mut unit = arguments.clone();
            unit.nth(1);
            (len, unit_m) = (2, unit.unit_m()?);
        }
        let before = self.keys.len();
        for _ in 0..len {
            let id = arguments.id().inspect_err(|_| self.keys.truncate(before))?;
            let collection = collection.clone();
            self.keys.push(Key { collection, id });
        }
        self.commands.push(Pending {
            command,
            len,
            unit_m,
        });
        Ok(())
    }

    /// Takes the run, and leaves room for another like it.
    pub fn take(&mut self) -> Self {
        let room = self.commands.len().min(1024);
        let next = Self {
            keys: Vec::with_capacity(room),
            commands: Vec::with_capacity(room),
        };
        std::mem::replace(self, next)
    }

    pub async fn run(self, router: &Router) -> Got {
        Got {
            objects: router.get(self.keys, Consistency::Lease, deadline()).await,
            commands: self.commands,
        }
    }
}

impl Got {
    pub fn reply(self, replies: &mut Replies) {
        let mut rest = &self.objects[..];
        for pending in self.commands {
            let results = rest.split_off(..pending.len).expect("one result per key");
            match results.iter().find_map(|result| result.as_ref().err()) {
                Some(error) => replies.refuse(error.clone().into()),
                None => pending.reply(results.iter().flatten().map(Option::as_ref), replies),
            }
        }
    }
}

impl Pending {
    #[inline]
    fn reply<'a>(&self, mut objects: impl Iterator<Item = Option<&'a Object>>, out: &mut Replies) {
        if self.command == Command::GeoDist {
            return match objects.next().flatten().zip(objects.next().flatten()) {
                Some((a, b)) => out.distance(geometry::distance_m(a.point, b.point) / self.unit_m),
                None => out.null(),
            };
        }
        if self.command != Command::ZScore {
            out.array(self.len);
        }
        for object in objects {
            match (self.command, object) {
                (Command::GeoPos, Some(object)) => out.position(object.point),
                (Command::GeoPos, None) => out.null_array(),
                (Command::GeoHash, Some(object)) => out.bulk(geometry::geohash(object.point)),
                (_, Some(object)) => out.score(geometry::score(object)),
                (_, None) => out.null(),
            }
        }
    }
}
