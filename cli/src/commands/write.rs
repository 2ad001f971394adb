//! `nearby put`, `update` and `delete`: a change to one object.

use anyhow::{Result, bail, ensure};
use nearby_geo::{Crs, Point};
use nearby_proto::{
    json::Json,
    model::{Attributes, Change, Condition, Expiry, Id, Key, Outcome, Put, Update, Value, Write},
};

use super::{Connection, values};
use crate::{output::Summary, terminal, time};

/// The object that a change is for.
#[derive(clap::Args)]
struct Subject {
    #[arg(value_parser = values::id)]
    collection: Id,
    #[arg(value_parser = values::id, allow_negative_numbers = true)]
    id: Id,
}

/// How a change is sent and its answer shown.
#[derive(clap::Args)]
struct Sending {
    /// Apply this change once, however often it is sent within a day
    #[arg(long, value_name = "ID", value_parser = values::id)]
    request_id: Option<Id>,
    /// When it happened, as 2026-01-31T08:30:00Z or Unix time. It is ignored if the object has
    /// been observed since
    #[arg(long, value_name = "TIME", value_parser = time::parse_ms)]
    observed_at: Option<u64>,
    /// The coordinate system of the positions given and shown: wgs84, gcj02 or bd09
    #[arg(long, default_value_t)]
    crs: Crs,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Summary,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct PutArgs {
    #[command(flatten)]
    subject: Subject,
    #[arg(value_name = "LAT,LON", allow_hyphen_values = true)]
    position: Point,
    /// These replace all attributes; with none, the stored ones stay. NAME:text=12 keeps text
    #[arg(value_name = "NAME=VALUE", value_parser = values::attribute)]
    attributes: Vec<(String, Value)>,
    /// Expire after this long, such as 15s, or "never" [default: as before]
    #[arg(long, value_parser = values::expiry)]
    ttl: Option<Expiry>,
    /// Fail if the object exists
    #[arg(long, conflicts_with = "if_present")]
    if_absent: bool,
    /// Fail unless the object exists
    #[arg(long)]
    if_present: bool,
    #[command(flatten)]
    sending: Sending,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    #[command(flatten)]
    subject: Subject,
    /// Attributes to set; the others stay. NAME:text=12 keeps text
    #[arg(value_name = "NAME=VALUE", value_parser = values::attribute)]
    attributes: Vec<(String, Value)>,
    /// An attribute to remove
    #[arg(long, value_name = "NAME")]
    remove: Vec<String>,
    /// Expire after this long, such as 15s, or "never" [default: as before]
    #[arg(long, value_parser = values::expiry)]
    ttl: Option<Expiry>,
    #[command(flatten)]
    sending: Sending,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    sending: Sending,
}

pub async fn put(args: PutArgs) -> Result<()> {
    let put = Put {
        point: args.sending.crs.to_wgs84(args.position),
        attributes: Some(pack(&args.attributes)?).filter(|attributes| !attributes.is_empty()),
        expiry: args.ttl.unwrap_or_default(),
        condition: match (args.if_absent, args.if_present) {
            (true, _) => Condition::IfAbsent,
            (_, true) => Condition::IfPresent,
            _ => Condition::Always,
        },
    };
    args.sending.send(args.subject, Change::Put(put)).await
}

pub async fn update(args: UpdateArgs) -> Result<()> {
    let update = Update {
        set: pack(&args.attributes)?,
        remove: args.remove,
        expiry: args.ttl.unwrap_or_default(),
    };
    ensure!(
        update != Update::default(),
        "say what to change: NAME=VALUE, --remove NAME or --ttl"
    );
    args.sending
        .send(args.subject, Change::Update(Box::new(update)))
        .await
}

pub async fn delete(args: DeleteArgs) -> Result<()> {
    args.sending.send(args.subject, Change::Delete).await
}

fn pack(pairs: &[(String, Value)]) -> Result<Attributes> {
    Ok(Attributes::new(
        pairs
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_ref())),
    )?)
}

impl Sending {
    /// Fails if a condition was not met. A replay, or a delete of nothing, is no failure.
    async fn send(self, Subject { collection, id }: Subject, change: Change) -> Result<()> {
        let (name, place) = (terminal::name(&id), terminal::name(&collection));
        let is_delete = change == Change::Delete;
        let write = Write {
            key: Key { collection, id },
            change,
            request_id: self.request_id,
            observed_at_ms: self.observed_at,
        };
        let mut written = self.connection.open().await?.write(write).await?;
        written.previous = written.previous.map(|point| self.crs.from_wgs84(point));
        if self.format == Summary::Json {
            terminal::print(serde_json::to_string(&Json(&written))?)?;
        }
        let was = written
            .previous
            .map_or(String::new(), |point| format!(", which was at {point}"));
        let story = match written.outcome {
            Outcome::Created => format!("created {name}"),
            Outcome::Updated => format!("updated {name}{was}"),
            Outcome::Deleted => format!("deleted {name}{was}"),
            Outcome::Outdated => format!("nothing changed: {name} has a later observation"),
            Outcome::Missing if is_delete => {
                format!("nothing changed: {place} has no object {name}")
            }
            Outcome::Missing => bail!("nothing changed: {place} has no object {name}"),
            Outcome::Exists => bail!("nothing changed: {name} exists"),
        };
        if self.format == Summary::Table {
            terminal::print(story)?;
        }
        Ok(())
    }
}
