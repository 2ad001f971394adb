import math
import random
from collections import Counter

import pytest
import shapely

import nearby
from nearby import Collection, InvalidError, attr

Row = tuple[str, float, float, dict[str, str | int]]


def haversine_m(a: tuple[float, float], b: tuple[float, float]) -> float:
    lat_a, lon_a, lat_b, lon_b = map(math.radians, (*a, *b))
    across = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_a - lon_b) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(math.sin((lat_a - lat_b) / 2) ** 2 + across))


@pytest.fixture
def rows(things: Collection) -> list[Row]:
    rng = random.Random(1)
    rows = [
        (str(n), rng.uniform(48, 50), rng.uniform(1, 4), {"kind": rng.choice("ab"), "seats": n % 7})
        for n in range(500)
    ]
    things.put_many(rows)
    return rows


def test_searches_equal_a_scan(things: Collection, rows: list[Row]) -> None:
    near = (49.0, 2.5)
    metres = {row[0]: haversine_m(near, row[1:3]) for row in rows}
    rows.sort(key=lambda row: metres[row[0]])
    triangle = shapely.Polygon([(1, 48), (4, 48), (2, 50)])
    where = (attr("kind") == "a") & ~((attr("seats") < 2) | attr("seats").is_in([4, 6]))
    cases = [
        ({}, lambda row: True),
        ({"radius_m": 40_000}, lambda row: metres[row[0]] <= 40_000),
        ({"within": nearby.Ring(2e4, 5e4)}, lambda row: 2e4 <= metres[row[0]] <= 5e4),
        ({"within": nearby.Box(1e6, 5e4)}, lambda row: haversine_m(near, (row[1], 2.5)) <= 25e3),
        ({"within": nearby.Viewport(2, 40, 3, 49)}, lambda row: 2 <= row[2] <= 3 and row[1] <= 49),
        ({"within": triangle}, lambda row: triangle.covers(shapely.Point(row[2], row[1]))),
        ({"where": where}, lambda row: row[3]["kind"] == "a" and row[3]["seats"] in (2, 3, 5)),
        ({"where": "seats >= 5", "max_age": 600}, lambda row: row[3]["seats"] >= 5),
    ]
    together = things.search_many([{"near": near, **options} for options, _ in cases])
    for (options, passes), hits in zip(cases, together, strict=True):
        expected = [row for row in rows if passes(row)]
        assert [(hit.id, *hit.point, hit.attributes) for hit in hits] == expected != []
        assert [hit.distance_m for hit in hits] == pytest.approx([metres[h.id] for h in hits])
        assert things.search(near=near, **options) == hits
        assert things.count(near=near, **options) == len(hits)

    pages = list(things.pages(near=near, limit=125, farthest=True, select=["seats"]))
    assert [len(page) for page in pages] == [125] * 4
    assert [hit.id for page in pages for hit in page] == [row[0] for row in reversed(rows)]
    assert list(pages[0][0].attributes) == ["seats"]
    assert things.search(near=near, limit=1, select=[])[0].attributes == {}


def test_a_heatmap_agrees_with_its_cells(things: Collection, rows: list[Row]) -> None:
    counts = things.tally(grid="h3:3", group_by="kind")
    by_kind, by_cell = Counter(), Counter()
    for cell, kind, objects in counts.bins:
        by_kind[kind] += objects
        by_cell[cell] += objects
    assert (counts.total, by_kind) == (len(rows), Counter(row[3]["kind"] for row in rows))
    for cell, objects in by_cell.items():
        assert things.count(within=nearby.Cells([cell])) == objects
        assert things.count(within=nearby.KRing(cell, 0)) == objects


def test_results_are_geometries_with_longitude_first(things: Collection) -> None:
    things.put_many([("a", 0, 0), ("b", 90, 10, {"name": "pole"})])
    hits = things.search(near_id="a", earth="wgs84")
    (feature,) = hits.__geo_interface__["features"]
    quadrant_m = pytest.approx(10_001_965.729, abs=0.001)
    assert feature["properties"] == {"name": "pole", "distance_m": quadrant_m}
    assert things.distance_m("a", "b", earth="wgs84") == quadrant_m
    for result in (hits[0], hits[0].point, things.get("b")):
        assert shapely.geometry.shape(result) == shapely.Point(10, 90)


def test_text_in_a_filter_stays_text(things: Collection) -> None:
    name, text = 'a" or "b', "x' or 'a' = 'a"
    things.put_many([("quoted", 0, 0, {name: text, "n": 1e-7}), ("other", 0, 0, {"on": False})])
    many = attr("n") == 1e-7
    for n in range(100):
        many |= attr("n") == n
    for where, expected in [
        (attr(name) == text, ["quoted"]),
        (attr(name) != text, []),
        (attr("on").is_in([False]) & ~attr("n").exists(), ["other"]),
        (many, ["quoted"]),
    ]:
        assert [hit.id for hit in things.search(near=(0, 0), where=where)] == expected
    with pytest.raises(TypeError, match="combine filters with &"):
        _ = 1 < attr("n") < 5


def test_bad_searches_name_their_cause(things: Collection) -> None:
    for options, cause in [
        ({"where": "status = free"}, "filter: .*<HERE>free"),
        ({"where": True}, "not a filter"),
        ({"radius_m": -1}, "-1"),
        ({"limit": -1}, "limit"),
        ({"cursor": "forged"}, "cursor"),
        ({"earth": "flat"}, "wgs84"),
        ({"within": (1, 2, 3, 4)}, "Viewport"),
        ({"within": nearby.Ring(1, 2), "radius_m": 3}, "not both"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            things.search(near=(0, 0), **options)
    with pytest.raises(TypeError, match="radius"):
        things.search(near=(0, 0), radius=5)
    missing, empty = things.search_many([{"near_id": "nobody"}, {"near": (0, 0)}])
    assert (type(missing), empty) == (nearby.NotFoundError, [])
