use nearby_geo::{Cell, Grid, Point, Scheme};
use rand::RngExt;
use s2::{cellid::CellID, latlng::LatLng};

use crate::{awkward::for_seeds, lon_lat, round_trip};

fn cell(grid: &str, point: Point) -> String {
    grid.parse::<Grid>().unwrap().cell(point).to_string()
}

#[test]
fn h3_cells_equal_those_of_h3o() {
    for_seeds(600, |awkward| {
        let resolution = awkward.rng.random_range(0..=15);
        let grid = Grid::new(Scheme::H3, resolution).unwrap();
        let mut around = grid.cell(awkward.place());
        for _ in 0..300 {
            let edge = awkward.on_boundary(around);
            let point = awkward.near(edge, edge.distance_m(around.centre()));
            let expected = h3o::LatLng::new(point.lat(), point.lon())
                .unwrap()
                .to_cell(resolution.try_into().unwrap());
            around = grid.cell(point);
            assert_eq!(
                <(Scheme, u64)>::from(around).1,
                u64::from(expected),
                "{point} in {grid}"
            );
        }
    });
}

#[test]
fn s2_cells_equal_those_of_the_s2_crate() {
    for_seeds(600, |awkward| {
        let level = awkward.rng.random_range(0..=30);
        let grid = Grid::new(Scheme::S2, level).unwrap();
        let place = awkward.place();
        for _ in 0..50 {
            let edge = awkward.on_boundary(grid.cell(place));
            for point in [place, edge, awkward.near(edge, edge.distance_m(place))] {
                let leaf = CellID::from(LatLng::from_degrees(point.lat(), point.lon()));
                let expected = (Scheme::S2, leaf.parent(level.into()).0);
                assert_eq!(expected, grid.cell(point).into(), "{point} in {grid}");
            }
        }
    });
}

#[test]
fn geohashes_equal_those_of_the_geohash_crate() {
    for_seeds(3000, |awkward| {
        let (point, length) = (awkward.uniform(), awkward.rng.random_range(1..=12));
        let expected = geohash::encode(
            geohash::Coord {
                x: point.lon(),
                y: point.lat(),
            },
            length,
        )
        .unwrap();
        let cell = Grid::new(Scheme::Geohash, length as u8)
            .unwrap()
            .cell(point);
        assert_eq!(cell.to_string(), format!("geohash:{expected}"));
        let corner = geohash::decode_bbox(&expected).unwrap().min();
        assert_eq!(cell.boundary()[0], lon_lat(corner.x, corner.y));
    });
}

#[test]
fn geohashes_own_their_south_and_west_edges_and_the_ends_of_the_map() {
    assert_eq!(cell("geohash:2", lon_lat(0.0, 0.0)), "geohash:s0");
    assert_eq!(cell("geohash:2", lon_lat(-1e-300, -1e-300)), "geohash:7z");
    assert_eq!(cell("geohash:2", lon_lat(180.0, 90.0)), "geohash:zz");
    assert_eq!(cell("geohash:2", lon_lat(-180.0, -90.0)), "geohash:00");
}

#[test]
fn cells_survive_text_and_bytes_and_hold_their_centres() {
    for_seeds(2000, |awkward| {
        let grid = awkward.grid();
        let cell = grid.cell(awkward.place());
        assert_eq!(cell.to_string().parse(), Ok(cell));
        assert_eq!(grid.to_string().parse(), Ok(grid));
        assert_eq!(round_trip(&(cell, grid)), (cell, cell.grid()));
        assert_eq!(grid.cell(cell.centre()), cell);
    });
}

#[test]
fn stable_bytes_never_change() {
    let bytes = |text: &str| text.parse::<Cell>().unwrap().stable_bytes();
    assert_eq!(
        bytes("841f24bffffffff"),
        [0, 0x08, 0x41, 0xf2, 0x4b, 0xff, 0xff, 0xff, 0xff]
    );
    assert_eq!(bytes("geohash:u09t"), [1, 0xd0, 0x13, 0x90, 0, 0, 0, 0, 4]);
    assert_eq!(bytes("s2:47e66f"), [2, 0x47, 0xe6, 0x6f, 0, 0, 0, 0, 0]);
}

#[test]
fn bad_names_are_refused() {
    for text in [
        "",
        "h3:",
        "h3:1",
        "u09t",
        "geohash:",
        "geohash:ai",
        "geohash:0123456789bcd",
        "s2:",
        "s2:ff",
        "s2:é",
    ] {
        assert!(text.parse::<Cell>().is_err(), "{text}");
    }
    for text in [
        "h3",
        "h3:16",
        "geohash:0",
        "geohash:13",
        "s2:31",
        "s2:-1",
        "quad:3",
    ] {
        assert!(text.parse::<Grid>().is_err(), "{text}");
    }
}
