//! `nearby get` and `nearby distance`: objects by id.

use anyhow::{Result, ensure};
use nearby_geo::Crs;
use nearby_proto::model::{Id, Key, Object};

use super::{
    Connection,
    values::{self, Freshness},
};
use crate::{
    output::{self, Format, Item, Summary},
    terminal,
};

#[derive(clap::Args)]
pub struct GetArgs {
    #[arg(value_parser = values::id)]
    collection: Id,
    #[arg(value_name = "ID", required = true, value_parser = values::id, allow_negative_numbers = true)]
    ids: Vec<Id>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The coordinate system to show positions in: wgs84, gcj02 or bd09
    #[arg(long, default_value_t)]
    crs: Crs,
    /// Who answers: the leader, the leader after a majority check, or any replica
    #[arg(long, value_enum, default_value_t)]
    consistency: Freshness,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct DistanceArgs {
    #[arg(value_parser = values::id)]
    collection: Id,
    #[arg(value_name = "ID", value_parser = values::id, allow_negative_numbers = true)]
    from: Id,
    #[arg(value_name = "OTHER_ID", value_parser = values::id, allow_negative_numbers = true)]
    to: Id,
    /// Measure on the WGS84 ellipsoid, as PostGIS does, and not on a sphere
    #[arg(long)]
    ellipsoid: bool,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Summary,
    /// Who answers: the leader, the leader after a majority check, or any replica
    #[arg(long, value_enum, default_value_t)]
    consistency: Freshness,
    #[command(flatten)]
    connection: Connection,
}

/// Prints the objects that exist, and then fails if some do not.
pub async fn get(args: GetArgs) -> Result<()> {
    let keys = args
        .ids
        .iter()
        .map(|id| Key::new(&args.collection, id))
        .collect();
    let answers = args
        .connection
        .open()
        .await?
        .get_many(keys, args.consistency.into())
        .await;
    let (mut objects, mut missing) = (Vec::new(), Vec::new());
    for (id, answer) in args.ids.iter().zip(answers) {
        match answer? {
            Some(object) => objects.push(Object {
                point: args.crs.from_wgs84(object.point),
                ..object
            }),
            None => missing.push(terminal::name(id)),
        }
    }
    output::print(
        args.format,
        &objects.iter().map(Item::Object).collect::<Vec<_>>(),
    )?;
    let collection = terminal::name(&args.collection);
    ensure!(
        missing.is_empty(),
        "{collection} has no object {}",
        missing.join(", ")
    );
    Ok(())
}

pub async fn distance(args: DistanceArgs) -> Result<()> {
    let client = args.connection.open().await?;
    let (earth, consistency) = (values::earth(args.ellipsoid), args.consistency.into());
    let metres = client
        .distance(args.collection, args.from, args.to, earth, consistency)
        .await?;
    Ok(terminal::print(match args.format {
        Summary::Table => terminal::distance(metres),
        Summary::Json => serde_json::json!({ "distance_m": metres }).to_string(),
    })?)
}
