//! The in-memory index and the routing of one request, timed on one thread with no server.
//!
//! `rstar` holds the same fleet as unit vectors, on which its straight-line distance gives the right
//! order, and its answers are compared with ours before anything is timed.

use std::time::{Duration, Instant};
use std::{f64::consts::TAU, hint::black_box, ops::ControlFlow};

use nearby_geo::{Area, EARTH_RADIUS_M, Earth, Found, Grid, Index, Nearest, Partition, Point};
use rstar::{RTree, primitives::GeomWithData};

use crate::fleet::{Fleet, rng, shift};

/// Enough different requests that repeating them warms no cache.
const REQUESTS: usize = 200_000;
/// A figure is the best of this many rounds, since other programs only ever add time.
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(60);
const RADIUS_M: f64 = 2000.0;

type Entry = GeomWithData<[f64; 3], u32>;

/// Prints one line per operation.
pub fn run(objects: usize, seed: u64) {
    let mut fleet = Fleet::new(objects, seed);
    let rng = &mut rng(seed + 1);
    let busy = Vec::from_iter((0..REQUESTS).map(|_| fleet.busy_place(rng)));
    let sparse = Vec::from_iter((0..REQUESTS).map(|_| fleet.sparse_place(rng)));
    let mut index = index_of(&fleet.points);
    let entries = (0..).zip(&fleet.points);
    let mut rstar = RTree::bulk_load(entries.map(|(slot, point)| entry(slot, *point)).collect());

    println!("{objects} objects");
    beside_rstar(&index, &rstar, &busy);
    searches(&index, &busy, &sparse);
    areas(&index, &busy);
    routing(&busy, &sparse);

    // Each object leaves its place in the fleet and comes back, so that the fleet keeps its shape.
    let mut moves = Vec::from_iter((0..REQUESTS).map(|_| fleet.random_move(rng)));
    moves.extend_from_within(..);
    (moves[REQUESTS..].iter_mut()).for_each(|(object, to)| *to = fleet.points[*object]);
    let ours = time(&moves, |&(object, to)| index.update(object as u32, to));
    let theirs = time(&moves, |&(object, to)| {
        let from = std::mem::replace(&mut fleet.points[object], to);
        rstar.remove(&entry(object as u32, from));
        rstar.insert(entry(object as u32, to));
    });
    print_beside("move", ours, theirs);
    let bytes = index.memory_bytes() as f64 / objects as f64;
    println!("{:<44}{bytes:>12.1} bytes", "memory per object");
}

fn beside_rstar(index: &Index, rstar: &RTree<Entry>, busy: &[Point]) {
    let chord_squared = (2.0 * (RADIUS_M / EARTH_RADIUS_M / 2.0).sin()).powi(2);
    let theirs = |from: &Point| {
        (rstar.nearest_neighbor_iter_with_distance_2(unit_vector(*from)))
            .take_while(|hit| hit.1 <= chord_squared)
            .take(20)
            .map(|hit| hit.0.data)
    };
    let mut search = Search::new(index);
    for from in &busy[..1000] {
        let ours = search.near(*from, RADIUS_M, 20, |_| true);
        let agree = ours.iter().map(|found| found.slot).eq(theirs(from));
        assert!(agree, "rstar has another answer from {from}");
    }
    print_beside(
        "nearest 20 within 2 km",
        time(busy, |from| {
            search.near(*from, RADIUS_M, 20, |_| true).len()
        }),
        time(busy, |from| theirs(from).count()),
    );
}

fn searches(index: &Index, busy: &[Point], sparse: &[Point]) {
    let mut search = Search::new(index);
    let mut row = |name: &str, places, radius_m, limit, every: u32| {
        let passes = |slot: u32| slot.is_multiple_of(every);
        let took = time(places, |from| {
            search.near(*from, radius_m, limit, passes).len()
        });
        print(name, took);
    };
    row("nearest 20, a filter passing 10%", busy, RADIUS_M, 20, 10);
    row("nearest 20 within 2 km, sparse", sparse, RADIUS_M, 20, 1);
    row("nearest 20, sparse", sparse, f64::MAX, 20, 1);
    row("all within 300 m", busy, 300.0, usize::MAX, 1);
    for limit in [1, 20, 100, 1000, 10_000] {
        row(&format!("nearest {limit}"), busy, f64::MAX, limit, 1);
    }

    let nearest_20 = |from| query(from, &Area::Everywhere, 20);
    let late_pages = Vec::from_iter(busy[..500].iter().map(|&from| {
        let earlier = search.near(from, f64::MAX, 999 * 20, |_| true);
        Nearest {
            start_m: earlier.last().map(|found| found.distance_m),
            ..nearest_20(from)
        }
    }));
    let took = time(&late_pages, |page| search.run(page, |_| true).len());
    print("page 1,000 of 20", took);

    let took = time(busy, |from| {
        let mut on_ellipsoid = nearest_20(*from);
        on_ellipsoid.earth = Earth::Wgs84;
        search.run(&on_ellipsoid, |_| true).len()
    });
    print("nearest 20 on the ellipsoid", took);

    let crowd = index_of(&[busy[0]; 5000]);
    let (mut search, from) = (Search::new(&crowd), shift(busy[0], 100.0, &mut rng(0)));
    let took = time(&[from], |from| {
        search.near(*from, RADIUS_M, 20, |_| true).len()
    });
    print("nearest 20 of 5,000 on one coordinate", took);
}

fn areas(index: &Index, busy: &[Point]) {
    let districts = Vec::from_iter(busy[..500].iter().map(|centre| district(*centre)));
    let took = time(&districts, |district| {
        let mut count = 0;
        index.for_each_in(district, Earth::Sphere, |_, _| {
            count += 1;
            ControlFlow::Continue(())
        });
        count
    });
    print("count in a 3 km polygon of 200 corners", took);

    for name in ["h3:5", "h3:8", "geohash:4", "geohash:6", "s2:9", "s2:13"] {
        let grid: Grid = name.parse().expect("a grid");
        let took = time(&[grid], |grid| {
            index.for_each_cell(&Area::Everywhere, Earth::Sphere, *grid, |slot, cell| {
                black_box((slot, cell));
            });
        });
        print(&format!("every object's cell in {grid}"), took);
    }
}

fn routing(busy: &[Point], sparse: &[Point]) {
    for name in ["h3:4", "geohash:4"] {
        let partition = Partition::new(name.parse().expect("a grid")).expect("a routing grid");
        let took = time(busy, |point| partition.leaf(*point));
        print(&format!("route a point in {name}"), took);
        for (places, kind) in [(busy, ""), (sparse, ", sparse")] {
            let took = time(places, |centre| {
                partition.cover(&circle(*centre, RADIUS_M), Earth::Sphere)
            });
            print(&format!("cover a 2 km circle in {name}{kind}"), took);
        }
    }
}

struct Search<'a> {
    index: &'a Index,
    found: Vec<Found>,
}

impl Search<'_> {
    fn new(index: &Index) -> Search<'_> {
        let found = Vec::new();
        Search { index, found }
    }

    fn near(
        &mut self,
        from: Point,
        radius_m: f64,
        limit: usize,
        passes: impl Fn(u32) -> bool,
    ) -> &[Found] {
        self.run(&query(from, &circle(from, radius_m), limit), passes)
    }

    fn run(&mut self, query: &Nearest, passes: impl Fn(u32) -> bool) -> &[Found] {
        let accept = |slot, _| passes(slot);
        (self.index).nearest(query, accept, |a, b| a.cmp(&b), &mut self.found);
        &self.found
    }
}

fn query(from: Point, area: &Area, limit: usize) -> Nearest<'_> {
    Nearest {
        from,
        area,
        earth: Earth::Sphere,
        limit,
        farthest: false,
        start_m: None,
        warm: None,
    }
}

fn circle(centre: Point, radius_m: f64) -> Area {
    Area::circle(centre, radius_m).expect("a distance")
}

/// A wavy outline about 3 km across.
fn district(centre: Point) -> Area {
    let corner = |at: u32| {
        let angle = TAU * f64::from(at % 200) / 200.0;
        let degrees = 0.0135 * (1.0 + 0.3 * (7.0 * angle).sin());
        let east = degrees * angle.cos() / centre.lat().to_radians().cos();
        Point::new(centre.lat() + degrees * angle.sin(), centre.lon() + east).expect("in range")
    };
    Area::polygon(vec![vec![(0..=200).map(corner).collect()]]).expect("a simple ring")
}

fn index_of(points: &[Point]) -> Index {
    let mut index = Index::default();
    ((0..).zip(points)).for_each(|(slot, point)| index.insert(slot, *point));
    index
}

fn entry(slot: u32, point: Point) -> Entry {
    Entry::new(unit_vector(point), slot)
}

fn unit_vector(point: Point) -> [f64; 3] {
    let (sin_lat, cos_lat) = point.lat().to_radians().sin_cos();
    let (sin_lon, cos_lon) = point.lon().to_radians().sin_cos();
    [cos_lat * cos_lon, cos_lat * sin_lon, sin_lat]
}

/// Microseconds per request.
fn time<Request, Answer>(requests: &[Request], mut answer: impl FnMut(&Request) -> Answer) -> f64 {
    let mut requests = requests.iter().cycle();
    let round = |_| {
        let (start, mut done) = (Instant::now(), 0);
        while start.elapsed() < ROUND {
            let batch = done / 4 + 1;
            for request in requests.by_ref().take(batch) {
                black_box(answer(request));
            }
            done += batch;
        }
        start.elapsed().as_secs_f64() * 1e6 / done as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

fn print(name: &str, micros: f64) {
    println!("{name:<44}{micros:>12.3} µs");
}

fn print_beside(name: &str, ours: f64, theirs: f64) {
    let ratio = theirs / ours;
    println!("{name:<44}{ours:>12.3} µs    rstar {theirs:.3} µs, {ratio:.1}x");
}
