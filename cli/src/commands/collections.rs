//! `nearby collections` and `nearby drop`: whole collections.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::HumanBytes;
use nearby_client::Client;
use nearby_proto::{
    json::Json,
    model::{CollectionInfo, Id},
};
use serde::Serialize;

use super::{Connection, no_such_collection, values};
use crate::{
    output::{Format, List, Summary},
    terminal::{self, counted},
};

const DESCRIBED_AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub struct ListArgs {
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Summary,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct DropArgs {
    #[arg(value_parser = values::id)]
    collection: Id,
    /// Do not ask first. Only a terminal is ever asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Named<'a> {
    name: Json<'a, Id>,
    #[serde(flatten)]
    info: Json<'a, CollectionInfo>,
}

pub async fn describe(client: &Client, names: Vec<Id>) -> Result<Vec<(Id, CollectionInfo)>> {
    let describe = async |name| {
        client
            .describe_collection(&name)
            .await
            .map(|info| (name, info))
    };
    Ok(stream::iter(names)
        .map(describe)
        .buffered(DESCRIBED_AT_ONCE)
        .try_collect()
        .await?)
}

pub async fn list(args: ListArgs) -> Result<()> {
    let client = args.connection.open().await?;
    let collections = describe(&client, client.collections().await?).await?;
    let mut out = terminal::stdout();
    if args.format == Summary::Json {
        let mut list = List::start(Format::Json, &mut out)?;
        for (name, info) in &collections {
            list.add(&Named {
                name: Json(name),
                info: Json(info),
            })?;
        }
        list.finish()?;
    } else if collections.is_empty() {
        terminal::tell("there are no collections; `nearby import` or `nearby put` starts one");
    } else {
        let row = |(name, info): &(Id, CollectionInfo)| {
            vec![
                terminal::name(name),
                terminal::number(info.objects),
                HumanBytes(info.memory_bytes).to_string(),
                info.expires_at_ms.map_or("never".into(), terminal::time),
            ]
        };
        let headings = ["collection", "objects", "memory", "expires"];
        writeln!(
            out,
            "{}",
            terminal::table(headings, collections.iter().map(row))
        )?;
    }
    Ok(out.flush()?)
}

pub async fn drop(args: DropArgs) -> Result<()> {
    let client = args.connection.open().await?;
    let name = terminal::name(&args.collection);
    if !args.yes && io::stdin().is_terminal() {
        let objects = client.describe_collection(&args.collection).await?.objects;
        ensure!(
            objects == 0
                || agrees(&format!(
                    "Drop {name} and its {}?",
                    counted(objects, "object")
                ))?,
            "nothing was dropped"
        );
    }
    Ok(terminal::print(
        match client.drop_collection(&args.collection).await? {
            true => format!("dropped {name}"),
            false => no_such_collection(&args.collection),
        },
    )?)
}

fn agrees(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
