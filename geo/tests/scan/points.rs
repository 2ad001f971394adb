use geographiclib_rs::{Geodesic, InverseGeodesic};
use nearby_geo::{Crs, EARTH_RADIUS_M, Earth, Point, parse_distance_m};
use rand::RngExt;

use crate::{awkward::for_seeds, lon_lat, round_trip};

#[test]
fn distance_is_accurate_and_symmetric_at_every_scale() {
    let sphere = Geodesic::new(EARTH_RADIUS_M, 0.0);
    for_seeds(20, |awkward| {
        for _ in 0..500 {
            let (a, apart_m) = (awkward.place(), awkward.scale(1e-6, 2e7));
            let antipode_m = EARTH_RADIUS_M * std::f64::consts::PI;
            let apart_m = awkward.pick(&[apart_m, antipode_m - apart_m, antipode_m]);
            let b = awkward.at_distance(a, apart_m);
            let expected_m: f64 = sphere.inverse(a.lat(), a.lon(), b.lat(), b.lon());
            assert!((a.distance_m(b) - expected_m).abs() < 1e-7, "{a} to {b}");
            assert_eq!(a.distance_m(b), b.distance_m(a));
        }
    });
}

#[test]
fn one_place_is_at_distance_zero_under_any_name() {
    for earth in [Earth::Sphere, Earth::Wgs84] {
        assert_eq!(
            earth.distance_m(lon_lat(180.0, 12.3), lon_lat(-180.0, 12.3)),
            0.0
        );
        assert_eq!(
            earth.distance_m(lon_lat(10.0, -90.0), lon_lat(-77.7, -90.0)),
            0.0
        );
        assert_eq!(
            earth.distance_m(lon_lat(13.361389, 38.115556), lon_lat(13.361389, 38.115556)),
            0.0
        );
    }
}

#[test]
fn nearly_equal_points_are_millimetres_apart() {
    let lat = 60.512651558965445;
    let distance_m = lon_lat(6.67020027525723, lat).distance_m(lon_lat(6.670200191438198, lat));
    assert!((distance_m - 0.0046).abs() < 0.00005, "{distance_m}");
}

#[test]
fn the_ellipsoid_has_its_known_quadrant() {
    let quadrant_m = Earth::Wgs84.distance_m(lon_lat(0.0, 0.0), lon_lat(0.0, 90.0));
    assert!((quadrant_m - 10_001_965.729).abs() < 0.001);
}

#[test]
fn bad_points_are_named() {
    let error = |text: &str| text.parse::<Point>().unwrap_err().to_string();
    assert!(error("NaN,0").starts_with("latitude NaN "));
    assert!(error("0,inf").starts_with("longitude inf "));
    assert!(error("0,180.5").starts_with("longitude 180.5 "));
    assert!(error("151.21,-33.87").contains("swapped"));
    assert!(!error("200,10").contains("swapped"));
    assert!(error("48.8").contains("LAT,LON"));
    assert!(postcard::from_bytes::<Point>(&postcard::to_vec(&(91.0, 0.0)).unwrap()).is_err());

    let polar: Point = " -89.98289386, 139.2669926".parse().unwrap();
    assert_eq!(round_trip(&polar).to_string(), "-89.98289386,139.2669926");
}

#[test]
fn distances_take_units() {
    for (text, metres) in [
        ("500m", 500.0),
        ("2 KM", 2000.0),
        ("1mi", 1609.344),
        ("1e3", 1000.0),
        ("0", 0.0),
    ] {
        assert_eq!(parse_distance_m(text), Ok(metres));
    }
    for text in [
        "",
        "km",
        "-1m",
        "NaN",
        "inf",
        "1e308km",
        "3 parsecs",
        "2,5km",
    ] {
        assert!(parse_distance_m(text).is_err(), "{text}");
    }
}

#[test]
fn chinese_coordinates_convert_both_ways() {
    let beijing = lon_lat(116.404, 39.915);
    assert!(
        Crs::Gcj02
            .from_wgs84(beijing)
            .distance_m(lon_lat(116.41024449916938, 39.91640428150164))
            < 1e-3
    );
    let same_in_gcj02 = Crs::Gcj02.to_wgs84(beijing);
    assert!(
        Crs::Bd09
            .from_wgs84(same_in_gcj02)
            .distance_m(lon_lat(116.41036949371029, 39.92133699351021))
            < 1e-3
    );

    for_seeds(2000, |awkward| {
        let point = lon_lat(
            awkward.rng.random_range(72.004..137.8),
            awkward.rng.random_range(0.83..55.827),
        );
        for crs in [Crs::Gcj02, Crs::Bd09] {
            assert!(
                crs.to_wgs84(crs.from_wgs84(point)).distance_m(point) < 1e-4,
                "{crs} {point}"
            );
        }
    });
    let paris = lon_lat(2.35, 48.85);
    assert_eq!(
        [Crs::Bd09.from_wgs84(paris), Crs::Gcj02.to_wgs84(paris)],
        [paris; 2]
    );
    assert_eq!("GCJ-02".parse(), Ok(Crs::Gcj02));
}
