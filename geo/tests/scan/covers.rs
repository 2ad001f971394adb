use nearby_geo::{Area, Cell, Cover, Earth, Grid, InvalidPartition, Partition, Point, Scheme};
use rand::RngExt;

use crate::{awkward::for_seeds, lon_lat, round_trip};

fn partition(grid: &str) -> Partition {
    Partition::new(grid.parse().unwrap()).unwrap()
}

fn circle_cover(partition: &Partition, centre: Point, radius_m: f64) -> Vec<Cell> {
    match partition.cover(&Area::circle(centre, radius_m).unwrap(), Earth::Sphere) {
        Cover::Cells(cells) => cells.to_vec(),
        Cover::Everything => panic!("{radius_m} m around {centre} covers everything"),
    }
}

#[test]
fn a_cover_holds_the_leaf_of_every_point_in_its_area() {
    let checked = std::cell::Cell::new(0);
    for_seeds(500, |awkward| {
        let scheme = awkward.pick(&[Scheme::H3, Scheme::H3, Scheme::Geohash]);
        let grid = Grid::new(scheme, awkward.rng.random_range(scheme.precisions())).unwrap();
        let mut partition = Partition::new(grid).unwrap();
        let place = awkward.place();
        let mut size_m = 1.0;
        for _ in 0..awkward.pick(&[1, 1, 4, 30]) {
            let leaf = partition.leaf(place);
            size_m = leaf.centre().distance_m(leaf.boundary()[0]);
            if !awkward.one_in(3) {
                match partition.split(partition.leaf(awkward.near(place, 3.0 * size_m))) {
                    Ok(next) => partition = next,
                    Err(error) => assert!(matches!(error, InvalidPartition::Finest(_)), "{error}"),
                }
            }
        }
        assert_eq!(round_trip(&partition), partition);

        for _ in 0..10 {
            let edge = awkward.on_boundary(partition.leaf(place));
            let (centre, size_m) = (
                awkward.near(edge, size_m),
                size_m * awkward.scale(0.001, 8.0),
            );
            let (area, earth) = (awkward.area(centre, size_m), awkward.earth());
            let Cover::Cells(cells) = partition.cover(&area, earth) else {
                continue;
            };
            assert!(
                cells
                    .iter()
                    .enumerate()
                    .all(|(at, cell)| !cells[..at].contains(cell) && !partition.is_split(*cell))
            );
            for _ in 0..60 {
                let point = match awkward.rng.random_range(0..3) {
                    0 => awkward.at_distance(centre, size_m * (1.0 - 1e-12)),
                    1 => awkward.near(centre, 1.5 * size_m),
                    _ => {
                        let inside = awkward.near(centre, size_m);
                        awkward.on_boundary(partition.leaf(inside))
                    }
                };
                if area.contains(point, earth) {
                    checked.set(checked.get() + 1);
                    assert!(
                        cells.contains(&partition.leaf(point)),
                        "{point} in {area:?} on {partition:?}: {cells:?}"
                    );
                }
            }
        }
    });
    assert!(
        checked.get() > 50_000,
        "only {} points were checked",
        checked.get()
    );
}

#[test]
fn an_ordinary_circle_takes_only_the_cells_that_it_touches() {
    for_seeds(100, |awkward| {
        let partition = partition(awkward.pick(&["h3:4", "h3:5", "geohash:4"]));
        let place = lon_lat(
            awkward.uniform().lon(),
            awkward.rng.random_range(-65.0..65.0),
        );
        let edge = awkward.on_boundary(partition.leaf(place));
        let centre = awkward.near(edge, 4000.0);
        let mut touched = vec![partition.leaf(centre)];
        touched.extend((0..1000).map(|_| partition.leaf(awkward.at_distance(centre, 2030.0))));
        for cell in circle_cover(&partition, centre, 2000.0) {
            assert!(touched.contains(&cell), "{cell} from {centre}");
        }
    });
}

#[test]
fn a_wide_area_covers_everything() {
    for partition in [
        partition("h3:4"),
        partition("geohash:4"),
        partition("h3:15"),
        partition("geohash:12"),
    ] {
        for area in [
            Area::Everywhere,
            Area::circle(lon_lat(72.8, 19.13), 5e7).unwrap(),
            Area::circle(lon_lat(0.0, 0.0), 1e6).unwrap(),
        ] {
            assert_eq!(partition.cover(&area, Earth::Sphere), Cover::Everything);
        }
    }
}

#[test]
fn a_point_outside_its_h3_parent_is_found_through_every_split() {
    let point = lon_lat(20.402415688610017, 44.83484888199552);
    let mut partition = partition("h3:7")
        .split("871e1b28effffff".parse().unwrap())
        .unwrap();
    assert_eq!(partition.leaf(point).to_string(), "h3:871e1b281ffffff");
    for precision in 7..=10 {
        let leaf = partition.leaf(point);
        assert_eq!(leaf.precision(), precision);
        assert!(circle_cover(&partition, point, 0.0).contains(&leaf));
        partition = partition.split(leaf).unwrap();
    }
}

#[test]
fn geohash_neighbours_wrap_at_the_antimeridian_but_not_at_the_poles() {
    let names = |centre, radius_m| {
        let cells = circle_cover(&partition("geohash:1"), centre, radius_m);
        let mut names = Vec::from_iter(cells.iter().map(|cell| cell.to_string().pop().unwrap()));
        names.sort_unstable();
        String::from_iter(names)
    };
    assert_eq!(
        names("geohash:r".parse::<Cell>().unwrap().centre(), 3.6e6),
        "028npqrwx"
    );
    assert_eq!(names(lon_lat(10.0, 89.9), 1e5), "bcfguvyz");
}

#[test]
fn only_a_leaf_can_be_split() {
    let paris = lon_lat(2.35, 48.85);
    for (grid, finest) in [("h3:4", "h3:15"), ("geohash:4", "geohash:12")] {
        let whole = partition(grid);
        let split = whole.split(whole.leaf(paris)).unwrap();
        assert!(matches!(
            split.split(whole.leaf(paris)),
            Err(InvalidPartition::AlreadySplit(_))
        ));
        assert!(matches!(
            whole.split(split.leaf(paris)),
            Err(InvalidPartition::NotALeaf { .. })
        ));
        let elsewhere = split.leaf(paris).grid().cell(lon_lat(5.0, 45.0));
        assert!(matches!(
            split.split(elsewhere),
            Err(InvalidPartition::NotALeaf { .. })
        ));
        let finest = partition(finest);
        assert!(matches!(
            finest.split(finest.leaf(paris)),
            Err(InvalidPartition::Finest(_))
        ));
    }
    assert!(Partition::new("s2:8".parse().unwrap()).is_err());
}
