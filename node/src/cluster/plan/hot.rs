//! Finds hot cells, and chooses the splits that relieve their shards.
//!
//! Shards report samples of positions. Splits are tried on those samples first, and only a series
//! that is seen to help is proposed, as one change of the map. So a crowd on one coordinate is
//! left alone, and an object moves once for a series and not once for each level.
//!
//! Cells are never merged, and a shard is relieved to well under the level that makes it hot, so
//! nothing can swing back and forth.

use std::collections::{BTreeMap, HashMap};

use nearby_geo::{Cell, Partition, Point, Scheme};
use nearby_proto::{cluster::HotCell, map::CellMap};

/// A shard with fewer operations a second is never too busy.
const OPERATIONS_MIN_PER_S: f64 = 20_000.0;
const SPLITS_AT_ONCE_MAX: usize = 64;
/// With fewer samples, how a cell would divide is guesswork.
const SAMPLES_MIN: usize = 6;
/// A cell is a crowd, and is left whole, if this share of it is on one coordinate.
const CROWD_SHARE: f64 = 0.9;
/// The least relief that is worth moving objects for, as a share of a shard's target.
const GAIN_MIN: f64 = 0.03;

/// An amount on one shard, and a fair sample of where it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampled<'a> {
    pub amount: f64,
    pub sample: &'a [Point],
}

/// What is to be evened out.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    /// A shard with fewer than `min` is never too full.
    Objects {
        min: u64,
    },
    Operations,
}

/// The sampled positions in each leaf, each with the amount that it stands for.
type Leaves = BTreeMap<Cell, Vec<(Point, f64)>>;

impl Measure {
    /// The amount above which a shard is hot, and the amount that it is then brought down to.
    fn limits(self, mean: f64) -> (f64, f64) {
        let (hot, target, min) = match self {
            Self::Objects { min } => (1.4, 1.25, min as f64),
            Self::Operations => (2.0, 1.5, OPERATIONS_MIN_PER_S),
        };
        let scale = mean.max(min / hot);
        (hot * scale, target * scale)
    }

    /// Searches have a radius, so cells under a few kilometres would only add to their fan-out.
    fn may_split(self, cell: Cell) -> bool {
        match (self, cell.grid().scheme()) {
            (Self::Objects { .. }, _) => cell.grid().finer().is_some(),
            (Self::Operations, Scheme::H3) => cell.precision() < 6,
            (Self::Operations, _) => cell.precision() < 5,
        }
    }

    pub fn finds_hot(self, shards: &[Sampled]) -> bool {
        let (hot, _) = self.limits(mean(shards));
        shards.iter().any(|shard| shard.amount > hot)
    }
}

/// The cells to split, in order. `shards` has an entry for each shard.
pub fn splits(map: &CellMap, shards: &[Sampled], measure: Measure) -> Vec<Cell> {
    if !measure.finds_hot(shards) {
        return Vec::new();
    }
    let (_, target) = measure.limits(mean(shards));
    let excess = |loads: &[f64]| loads.iter().map(|load| (load - target).max(0.0)).sum();
    let mut partition = map.partition().clone();
    let mut leaves = Leaves::new();
    place(&mut leaves, &partition, weighted(shards));
    let mut series = Vec::new();
    let mut loads = shard_loads(map, &leaves);
    let (mut least_excess, mut best_length): (f64, _) = (excess(&loads), 0);
    while series.len() < SPLITS_AT_ONCE_MAX {
        let overloaded = leaves.iter().filter(|(cell, _)| {
            loads[map.shard_of(**cell).index()] > target && measure.may_split(**cell)
        });
        let mut weighed: Vec<_> = overloaded
            .map(|(&cell, points)| (weight(points), cell))
            .collect();
        weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some(&(_, cell)) = weighed.iter().find(|(_, cell)| would_divide(&leaves[cell])) else {
            break;
        };
        let Ok(finer) = partition.split(cell) else {
            break;
        };
        partition = finer;
        let points = leaves.remove(&cell).into_iter().flatten();
        place(&mut leaves, &partition, points);
        series.push(cell);
        loads = shard_loads(map, &leaves);
        if excess(&loads) < least_excess - GAIN_MIN * target {
            (least_excess, best_length) = (excess(&loads), series.len());
        }
    }
    series.truncate(best_length);
    series
}

/// The cells that weigh most against a mean shard, by objects or by operations.
pub fn hottest(
    map: &CellMap,
    objects: &[Sampled],
    operations: &[Sampled],
    count: usize,
) -> Vec<HotCell> {
    let mut amounts = BTreeMap::<Cell, [f64; 2]>::new();
    for (measure, shards) in [objects, operations].into_iter().enumerate() {
        for (point, weight) in weighted(shards) {
            amounts.entry(map.partition().leaf(point)).or_default()[measure] += weight;
        }
    }
    let means = [mean(objects), mean(operations)];
    let hot_cell = |(cell, [objects, operations]): (Cell, [f64; 2])| HotCell {
        cell: cell.to_string(),
        shard: map.shard_of(cell),
        objects: objects.round() as u64,
        operations_per_s: operations,
        // Of nothing there is no share, and `max` passes over the NaN.
        times_mean: (objects / means[0]).max(operations / means[1]),
    };
    let mut cells: Vec<_> = amounts.into_iter().map(hot_cell).collect();
    cells.sort_by(|a, b| b.times_mean.total_cmp(&a.times_mean));
    cells.truncate(count);
    cells
}

pub fn mean(shards: &[Sampled]) -> f64 {
    shards.iter().map(|shard| shard.amount).sum::<f64>() / shards.len() as f64
}

fn weighted(shards: &[Sampled]) -> impl Iterator<Item = (Point, f64)> {
    let weighty = shards.iter().filter(|shard| shard.amount > 0.0);
    weighty.flat_map(|shard| {
        let weight = shard.amount / shard.sample.len() as f64;
        shard.sample.iter().map(move |&point| (point, weight))
    })
}

fn place(leaves: &mut Leaves, partition: &Partition, points: impl Iterator<Item = (Point, f64)>) {
    for point in points {
        leaves
            .entry(partition.leaf(point.0))
            .or_default()
            .push(point);
    }
}

fn weight(points: &[(Point, f64)]) -> f64 {
    points.iter().map(|(_, weight)| weight).sum()
}

fn shard_loads(map: &CellMap, leaves: &Leaves) -> Vec<f64> {
    let mut loads = vec![0.0; map.homes().shards.into()];
    for (&cell, points) in leaves {
        loads[map.shard_of(cell).index()] += weight(points);
    }
    loads
}

fn would_divide(points: &[(Point, f64)]) -> bool {
    if points.len() < SAMPLES_MIN {
        return false;
    }
    let mut spots = HashMap::<_, f64>::new();
    for (point, weight) in points {
        let spot = (point.lat().to_bits(), point.lon().to_bits());
        *spots.entry(spot).or_default() += weight;
    }
    spots.into_values().fold(0.0, f64::max) < CROWD_SHARE * weight(points)
}

#[cfg(test)]
mod tests {
    use nearby_proto::map::Homes;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const SHARDS: usize = 16;
    const SAMPLE: usize = 1024;

    /// Denser towards the centre, and about `spread` degrees across.
    fn city(seed: u64, count: usize, spread: f64) -> Vec<Point> {
        let mut random = StdRng::seed_from_u64(seed);
        let (lat, lon) = (
            random.random_range(-60.0..60.0),
            random.random_range(-170.0..170.0),
        );
        let mut offset = || (random.random::<f64>() - 0.5) * random.random::<f64>() * spread;
        let point = |_| Point::new(lat + offset(), lon + offset()).unwrap();
        (0..count).map(point).collect()
    }

    /// Splits until no more is proposed. Returns the rounds, the splits, and the fullest shard
    /// against the mean.
    fn settle(grid: &str, points: &[Point], measure: Measure) -> (usize, usize, f64) {
        let homes = Homes {
            shards: SHARDS as u16,
            salt: 0,
        };
        let mut map = CellMap::new(homes, Partition::new(grid.parse().unwrap()).unwrap());
        for round in 0..10 {
            let mut held = vec![Vec::new(); SHARDS];
            for &point in points {
                held[map.owner(point).index()].push(point);
            }
            let sampled = held.iter().map(|points| Sampled {
                amount: points.len() as f64 * 100.0,
                sample: &points[..points.len().min(SAMPLE)],
            });
            let shards: Vec<_> = sampled.collect();
            let cells = splits(&map, &shards, measure);
            if cells.is_empty() {
                let fullest = shards.iter().map(|shard| shard.amount).fold(0.0, f64::max);
                return (
                    round,
                    map.partition().splits().len(),
                    fullest / mean(&shards),
                );
            }
            let split = |partition: Partition, cell| partition.split(cell).unwrap();
            let finer = cells.into_iter().fold(map.partition().clone(), split);
            map = map.split(finer).settled();
        }
        panic!("it keeps splitting");
    }

    const OBJECTS: Measure = Measure::Objects { min: 100_000 };

    #[test]
    fn one_city_is_spread_over_all_shards_however_small_it_is() {
        for (seed, spread) in [0.4, 0.4, 0.02, 0.001].into_iter().enumerate() {
            for grid in ["h3:4", "geohash:4"] {
                let (rounds, _, skew) = settle(grid, &city(seed as u64, 20_000, spread), OBJECTS);
                assert!(
                    skew <= 1.5 && rounds <= 5,
                    "{grid} {seed}: {skew} in {rounds}"
                );
            }
        }
    }

    #[test]
    fn a_crowd_on_one_coordinate_is_left_alone() {
        let crowd = city(1, 20_000, 0.0);
        assert_eq!(settle("h3:4", &crowd, OBJECTS).1, 0);
        let around = city(1, 10_000, 0.4);
        let mixed = around.into_iter().flat_map(|point| [point, crowd[0]]);
        let (_, _, skew) = settle("h3:4", &mixed.collect::<Vec<_>>(), OBJECTS);
        assert!((8.0..9.5).contains(&skew), "{skew}");
    }

    #[test]
    fn a_small_load_is_left_alone() {
        assert_eq!(settle("h3:4", &city(2, 900, 0.4), OBJECTS).1, 0);
    }

    #[test]
    fn operations_split_cells_only_down_to_the_size_of_a_search() {
        let (_, splits, skew) = settle("h3:4", &city(3, 5000, 0.6), Measure::Operations);
        assert!(splits > 0 && skew < 8.0, "{splits} {skew}");
        let (_, splits, _) = settle("h3:4", &city(3, 5000, 0.0001), Measure::Operations);
        assert_eq!(splits, 0);
    }
}
