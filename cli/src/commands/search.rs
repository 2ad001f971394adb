//! `nearby search`: objects by distance.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nearby_proto::model::{
    Asked, Cursor, Explanation, Hits, Order, Query, Region, Search, Select, limits,
};

use super::{
    Connection, no_such_collection,
    question::{Question, list_cells, tell_gaps},
};
use crate::{
    output::{self, Format, Item},
    terminal::{self, counted, tell},
};

/// `--explain` lists this many of a shard's cells.
const CELLS_SHOWN_MAX: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The most objects to list [default: all in the area, or 10 without one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), allow_negative_numbers = true)]
    limit: Option<u32>,
    /// List the farthest first
    #[arg(long)]
    farthest: bool,
    /// Go on after an earlier page of the same search, which printed this
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<Cursor>,
    /// Show only these attributes
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    attributes: Vec<String>,
    /// Show no attributes
    #[arg(long, conflicts_with = "attributes")]
    no_attributes: bool,
    /// Show the cells, shards and nodes that were asked, on standard error
    #[arg(long)]
    explain: bool,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let searches: Vec<_> = args
        .question
        .queries()?
        .into_iter()
        .map(|query| args.search(query))
        .collect();
    let (first, is_one) = (&searches[0].query, searches.len() == 1);
    ensure!(
        first.from.is_some() || first.region != Region::Everywhere,
        "say where to search, with --near LAT,LON, --near-id, --bbox, --within or --cell; \
         `nearby export` lists a whole collection"
    );
    ensure!(
        is_one || args.cursor.is_none(),
        "--cursor goes on with one search, not several"
    );

    let client = args.connection.open().await?;
    let mut answers: Vec<Hits> = Vec::new();
    for (answer, number) in client.search_many(&searches).await.into_iter().zip(1..) {
        answers.push(if is_one {
            answer?
        } else {
            answer.with_context(|| format!("search {number}"))?
        });
    }
    for hit in answers.iter_mut().flat_map(|answer| &mut answer.hits) {
        hit.point = args.question.crs.from_wgs84(hit.point);
    }
    let items: Vec<_> = (answers.iter().zip(1..))
        .flat_map(|(answer, number)| {
            answer
                .hits
                .iter()
                .map(move |hit| Item::Hit(hit, (!is_one).then_some(number)))
        })
        .collect();
    output::print(args.format, &items)?;

    for answer in &answers {
        tell_gaps(&answer.gaps);
        if let Some(explanation) = &answer.explanation {
            explain(explanation).lines().for_each(tell);
        }
    }
    if let [
        Hits {
            next: Some(cursor), ..
        },
    ] = &answers[..]
    {
        tell(format!("next page: --cursor {cursor}"));
    }
    if items.is_empty() && args.format == Format::Table {
        let collection = &args.question.collection;
        let is_empty = answers[0].gaps.is_empty()
            && client
                .describe_collection(collection)
                .await
                .is_ok_and(|info| info.objects == 0);
        tell(if is_empty {
            no_such_collection(collection)
        } else {
            "nothing matches".into()
        });
    }
    Ok(())
}

impl Args {
    fn search(&self, query: Query) -> Search {
        Search {
            limit: self
                .limit
                .or((query.region == Region::Everywhere).then_some(limits::HITS_DEFAULT)),
            query,
            order: if self.farthest {
                Order::Farthest
            } else {
                Order::Nearest
            },
            after: self.cursor.clone(),
            select: match &self.attributes[..] {
                _ if self.no_attributes => Select::None,
                [] => Select::All,
                names => Select::Only(names.to_vec()),
            },
            explain: self.explain,
        }
    }
}

fn explain(Explanation { asked, took }: &Explanation) -> String {
    let time = |took: Duration| format!("{:.2} ms", took.as_secs_f64() * 1000.0);
    let row = |asked: &Asked| {
        let (shown, others) = asked.cells.split_at(asked.cells.len().min(CELLS_SHOWN_MAX));
        let more = if others.is_empty() {
            String::new()
        } else {
            format!(" and {} more", others.len())
        };
        vec![
            asked.round.to_string(),
            asked.shard.to_string(),
            asked.node.clone(),
            terminal::number(asked.candidates),
            terminal::number(asked.hits),
            time(asked.took),
            list_cells(shown) + &more,
        ]
    };
    let headings = [
        "round",
        "shard",
        "node",
        "candidates",
        "hits",
        "time",
        "cells",
    ];
    let table = terminal::table(headings, asked.iter().map(row));
    format!(
        "\n{} to shards in {}\n{table}",
        counted(asked.len() as u64, "question"),
        time(*took)
    )
}
