//! Ride dispatch: drivers who vanish when they stop reporting, the nearest free one for each rider,
//! and a map of where demand outruns supply.
//!
//! Start `nearby serve --data-dir data`, then `cargo run --example dispatch [ROUTERS]`.

use std::{collections::BTreeMap, error::Error, io, time::Duration};

use nearby_client::{Client, Outcome, Point, Value, attr};

/// A driver who has not reported for this long is gone.
const DRIVER_TTL: Duration = Duration::from_secs(15);

const DRIVERS: [(&str, f64, f64, u32); 5] = [
    ("cab-1", 48.8606, 2.3376, 4),
    ("cab-2", 48.8530, 2.3499, 7),
    ("cab-3", 48.8738, 2.2950, 4),
    ("cab-4", 48.8867, 2.3431, 4),
    ("cab-5", 48.8462, 2.3464, 2),
];

/// A concert has just ended.
const RIDERS: [(&str, f64, f64, u32); 5] = [
    ("party-1", 48.8386, 2.3785, 6),
    ("party-2", 48.8388, 2.3781, 3),
    ("party-3", 48.8384, 2.3789, 5),
    ("party-4", 48.8385, 2.3783, 4),
    ("party-5", 48.8720, 2.2970, 1),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let routers = std::env::args().nth(1).unwrap_or("127.0.0.1:7420".into());
    dispatch(&Client::connect(&routers).await?, &mut io::stdout()).await
}

pub async fn dispatch(client: &Client, out: &mut impl io::Write) -> Result<(), Box<dyn Error>> {
    // Drivers and riders share a collection, so that one heatmap can set them against each other.
    let city = client.collection("dispatch");
    client.drop_collection("dispatch").await?;

    // A later report would give only the position and the time to live, and keep the attributes.
    for (id, lat, lon, seats) in DRIVERS {
        let put = city.put(id, Point::new(lat, lon)?).ttl(DRIVER_TTL);
        put.attribute("status", "free")
            .attribute("seats", seats)
            .await?;
    }

    for (rider, lat, lon, people) in RIDERS {
        let place = Point::new(lat, lon)?;
        let suitable = attr("status").eq("free").and(attr("seats").ge(people));
        let nearest = city.near(place).radius_m(4000.0).filter(suitable).first();
        // The update finds nothing if the driver has expired since the search. It would not notice
        // another dispatcher's claim, so give each city one dispatcher.
        if let Some(driver) = nearest.await?
            && city
                .update(&driver.id)
                .attribute("status", "busy")
                .await?
                .outcome
                == Outcome::Updated
        {
            writeln!(
                out,
                "{rider} gets {}, {:.0} m away",
                driver.id, driver.distance_m
            )?;
        } else {
            let put = city.put(rider, place).ttl(Duration::from_secs(300));
            put.attribute("status", "waiting").await?;
            writeln!(out, "{rider} must wait")?;
        }
    }

    let heatmap = city
        .all()
        .tally(Some("h3:7".parse()?), Some("status"))
        .await?;
    let mut cells = BTreeMap::<_, (u64, u64)>::new();
    for bin in heatmap.bins {
        match (bin.cell, bin.group) {
            (Some(cell), Some(Value::Text(status))) if status == "waiting" => {
                cells.entry(cell).or_default().0 = bin.count;
            }
            (Some(cell), Some(Value::Text(status))) if status == "free" => {
                cells.entry(cell).or_default().1 = bin.count;
            }
            _ => {}
        }
    }
    for (cell, (waiting, free)) in cells {
        let surge = 1.0 + 0.5 * waiting.saturating_sub(free) as f64;
        writeln!(
            out,
            "{cell}: {waiting} waiting, {free} free, fares x{surge:.1}"
        )?;
    }
    Ok(())
}
