use std::f64::consts::TAU;

use nearby_geo::{Area, Earth, Grid, InvalidArea, Point, Polygon};
use rand::RngExt;

use crate::{awkward::for_seeds, lon_lat, ring, round_trip};

#[track_caller]
fn check(area: &Area, inside: &[(f64, f64)], outside: &[(f64, f64)]) {
    for (points, expected) in [(inside, true), (outside, false)] {
        for &(lon, lat) in points {
            assert_eq!(
                area.contains(lon_lat(lon, lat), Earth::Sphere),
                expected,
                "({lon}, {lat})"
            );
        }
    }
}

/// Checks a ring in both windings and from every starting corner.
#[track_caller]
fn check_ring(corners: &[(f64, f64)], inside: &[(f64, f64)], outside: &[(f64, f64)]) {
    let mut corners = corners.to_vec();
    for _ in 0..2 {
        for _ in 0..corners.len() {
            let area = Area::polygon(vec![vec![ring(&corners)]]).unwrap();
            check(&area, inside, outside);
            check(&area, &corners, &[]);
            crate::index::check_pruning(&area, inside);
            corners.rotate_left(1);
        }
        corners.reverse();
    }
}

#[test]
fn a_box_is_measured_at_each_points_latitude() {
    check(
        &Area::rect(lon_lat(15.0, 37.0), 4e5, 4e5).unwrap(),
        &[(17.24151, 38.788135)],
        &[(17.25, 35.202)],
    );
}

#[test]
fn areas_cross_the_antimeridian() {
    let inside = [
        (179.0, 40.0),
        (180.0, 40.0),
        (-180.0, 40.0),
        (-179.5, 41.0),
        (-179.0, 40.0),
        (180.0, 39.0),
    ];
    let outside = [
        (0.0, 40.0),
        (177.0, 40.0),
        (-178.0, 40.0),
        (180.0, 43.0),
        (-180.0, 38.0),
    ];
    check_ring(
        &[(178.0, 42.0), (178.0, 39.0), (-179.0, 39.0), (-179.0, 42.0)],
        &inside,
        &outside,
    );
    let with_seam = [
        (178.0, 42.0),
        (178.0, 39.0),
        (180.0, 39.0),
        (-180.0, 39.0),
        (-179.0, 39.0),
        (-179.0, 42.0),
        (-180.0, 42.0),
        (180.0, 42.0),
    ];
    check_ring(&with_seam, &inside, &outside);
    let viewport = Area::viewport(178.0, 39.0, -179.0, 42.0).unwrap();
    check(&viewport, &inside, &outside);
    assert_eq!(viewport.centre(), Some(lon_lat(179.5, 40.5)));
    check(
        &Area::viewport(170.0, 0.0, 180.0, 1.0).unwrap(),
        &[(-180.0, 0.5)],
        &[(-179.9, 0.5)],
    );
}

#[test]
fn rings_hold_poles_and_the_whole_width_of_the_map() {
    let antarctica = [
        (-180.0, -84.0),
        (-60.0, -65.0),
        (60.0, -68.0),
        (180.0, -84.0),
        (180.0, -90.0),
        (-180.0, -90.0),
    ];
    let (inside, outside) = (
        [(0.0, -90.0), (139.0, -89.9), (0.0, -70.0), (180.0, -85.0)],
        [(0.0, -60.0), (179.0, -80.0), (0.0, 90.0)],
    );
    check_ring(&antarctica, &inside, &outside);
    check_ring(&antarctica[..4], &inside, &outside);
    check_ring(
        &[(0.0, 80.0), (120.0, 80.0), (-120.0, 80.0)],
        &[(180.0, 85.0), (7.0, 90.0)],
        &[(0.0, 79.0), (0.0, -90.0)],
    );
    check_ring(
        &[
            (-180.0, -90.0),
            (180.0, -90.0),
            (180.0, 90.0),
            (-180.0, 90.0),
        ],
        &[(0.0, 0.0), (180.0, 5.0)],
        &[],
    );
    check_ring(
        &[
            (-180.0, -10.0),
            (180.0, -10.0),
            (180.0, 10.0),
            (-180.0, 10.0),
        ],
        &[(0.0, 0.0)],
        &[(0.0, 11.0), (180.0, -11.0)],
    );
}

#[test]
fn holes_are_outside_and_overlapping_parts_are_inside() {
    let square = |low, high| ring(&[(low, low), (high, low), (high, high), (low, high)]);
    let area = Area::polygon(vec![
        vec![square(0.0, 10.0), square(2.0, 6.0)],
        vec![square(3.0, 4.0)],
        vec![square(8.0, 12.0)],
    ])
    .unwrap();
    let inside = [
        (1.0, 1.0),
        (2.0, 5.0),
        (2.0, 1.0),
        (3.5, 3.5),
        (9.0, 9.0),
        (11.0, 11.0),
    ];
    check(
        &area,
        &inside,
        &[(5.0, 5.0), (3.0, 2.5), (11.0, 1.0), (0.0, -1.0)],
    );
}

#[test]
fn polygons_equal_a_count_of_every_edge() {
    for_seeds(200, |awkward| {
        // Whole degrees put many points on edges and vertices, and keep the arithmetic exact.
        let count = awkward.rng.random_range(3..100);
        let mut whole = || {
            (
                f64::from(awkward.rng.random_range(-9..9)),
                f64::from(awkward.rng.random_range(-9..9)),
            )
        };
        let ring = ring(&Vec::from_iter((0..count).map(|_| whole())));
        let area = Area::even_odd_polygon(ring.clone()).unwrap();
        for (x, y) in (0..100).map(|_| whole()) {
            let (mut odd, mut on_edge) = (false, false);
            for edge in ring.windows(2) {
                let [(ax, ay), (bx, by)] =
                    [edge[0], edge[1]].map(|end| (end.lon() - x, end.lat() - y));
                on_edge |= ax * by == ay * bx && ax * bx + ay * by <= 0.0;
                odd ^= (ay > 0.0) != (by > 0.0) && (ax * by - ay * bx) * (by - ay) > 0.0;
            }
            assert_eq!(
                area.contains(lon_lat(x, y), Earth::Sphere),
                odd || on_edge,
                "({x}, {y}) in {area:?}"
            );
        }
    });
}

#[test]
fn a_detailed_outline_is_accepted() {
    let coast = |at: i32| {
        let angle = TAU * f64::from(at) / 1e5;
        let radius = 10.0 + (angle * 9.0).sin() + 0.01 * (angle * 5000.0).sin();
        (radius * angle.cos(), radius * angle.sin())
    };
    let area = Area::polygon(vec![vec![ring(&Vec::from_iter((0..100_000).map(coast)))]]).unwrap();
    check(&area, &[(0.0, 0.0), coast(777)], &[(9.0, 9.0)]);
}

#[test]
fn bad_areas_are_named() {
    let here = lon_lat(0.0, 0.0);
    let polygon = |ring: Vec<Point>| Area::polygon(vec![vec![ring]]).unwrap_err();
    let bow_tie = ring(&[(0.0, 0.0), (2.0, 2.0), (2.0, 0.0), (0.0, 2.0)]);
    assert_eq!(
        polygon(bow_tie.clone()),
        InvalidArea::SelfCrossing(bow_tie[0], bow_tie[2])
    );
    assert!(matches!(
        polygon(ring(&[
            (179.0, 0.0),
            (-179.0, 2.0),
            (-179.0, 0.0),
            (179.0, 2.0)
        ])),
        InvalidArea::SelfCrossing(..)
    ));
    assert!(matches!(
        polygon(bow_tie[..4].to_vec()),
        InvalidArea::OpenRing { .. }
    ));
    assert_eq!(
        polygon(ring(&[(0.0, 0.0), (1.0, 1.0)])),
        InvalidArea::ShortRing(2)
    );
    assert_eq!(polygon(vec![here; 4]), InvalidArea::ShortRing(1));
    assert_eq!(polygon(vec![]), InvalidArea::ShortRing(0));
    assert!(matches!(
        polygon(vec![here; Polygon::VERTICES_MAX + 1]),
        InvalidArea::TooManyVertices(_)
    ));
    assert_eq!(Area::polygon(vec![]), Err(InvalidArea::NoRings));
    assert!(Area::even_odd_polygon(vec![]).is_err());

    for bad in [f64::NAN, f64::INFINITY, -1.0] {
        assert!(
            Area::circle(here, bad)
                .unwrap_err()
                .to_string()
                .starts_with(&format!("radius {bad:?} "))
        );
        assert!(Area::ring(here, bad, 5.0).is_err() && Area::rect(here, 5.0, bad).is_err());
    }
    assert!(Area::ring(here, 2.0, 1.0).is_err() && Area::viewport(0.0, 2.0, 1.0, 1.0).is_err());
    assert!(
        Area::cells([]).is_err() && Area::k_ring(Grid::default().cell(here), u32::MAX).is_err()
    );
    assert!(Area::k_ring("geohash:u".parse().unwrap(), 1).is_err());
}

#[test]
fn a_k_ring_has_its_cells() {
    let count = |cell: &str, k| match Area::k_ring(cell.parse().unwrap(), k).unwrap() {
        Area::Cells(cells) => cells.cells().len(),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        [count("841f24bffffffff", 0), count("841f24bffffffff", 2)],
        [1, 19]
    );
    assert_eq!(
        count("8009fffffffffff", 1),
        6,
        "a pentagon has five neighbours"
    );
}

#[test]
fn areas_survive_serialisation() {
    for_seeds(200, |awkward| {
        let centre = awkward.place();
        let area = awkward.area(centre, 1e4);
        assert_eq!(round_trip(&area), area);
    });
}
