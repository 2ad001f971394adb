"""Answers a GEO search by looking at every member, to judge two servers that disagree."""

from dataclasses import dataclass
from math import asin, atan2, cos, degrees, hypot, radians, sin, sqrt

from commands import LAT_MAX, UNITS

RADIUS_M = 6372797.560856
# Distances this close may rank either way.
TIE_M = 1e-6

Point = tuple[float, float]


def position(score: int) -> Point:
    def axis(shift: int, limit: float) -> float:
        cell = sum((score >> (2 * bit + shift) & 1) << bit for bit in range(27))
        low, high = (-limit + edge / 2**26 * (2 * limit) for edge in (cell, cell + 1))
        return min(limit, (low + high) / 2)

    return axis(1, 180.0), axis(0, LAT_MAX)


def distance_m(a: Point, b: Point) -> float:
    across, along = (sin((radians(b[axis]) - radians(a[axis])) / 2) for axis in (0, 1))
    haversine = along**2 + cos(radians(a[1])) * cos(radians(b[1])) * across**2
    return 2 * RADIUS_M * asin(min(1.0, sqrt(haversine)))


def in_polygon(corners: list[Point], point: Point) -> bool:
    x, y = point
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    crossings = sum(
        (y1 > y) != (y2 > y) and x < (x2 - x1) * (y - y1) / (y2 - y1) + x1
        for (x1, y1), (x2, y2) in edges
    )
    return crossings % 2 == 1


def centroid(corners: list[Point]) -> Point:
    x = sum(cos(radians(lat)) * cos(radians(lon)) for lon, lat in corners)
    y = sum(cos(radians(lat)) * sin(radians(lon)) for lon, lat in corners)
    z = sum(sin(radians(lat)) for _, lat in corners)
    return degrees(atan2(y, x)), degrees(atan2(z, hypot(x, y)))


@dataclass
class Scan:
    """The distance of every match, and how the command wants them ranked."""

    matches: dict[bytes, float]
    count: int | None
    sign: int
    any: bool

    def allows(self, names: list[bytes], *, ordered: bool) -> bool:
        best = sorted(self.sign * distance for distance in self.matches.values())[: self.count]
        if not len(best) == len(names) == len(self.matches.keys() & names):
            return False
        given = [self.sign * self.matches[name] for name in names]
        wanted = sorted(given) if self.any else best
        pairs = zip(given if ordered else sorted(given), wanted, strict=True)
        return all(abs(a - b) <= TIE_M for a, b in pairs)


def scan(words: list[str], members: dict[bytes, Point]) -> Scan:
    """The command must be one that both servers accepted."""
    if words[0].startswith("georadiusbymember"):
        words = ["FROMMEMBER", words[2], "BYRADIUS", *words[3:]]
    elif words[0].startswith("georadius"):
        words = ["FROMLONLAT", *words[2:4], "BYRADIUS", *words[4:]]

    def after(keyword: str, count: int) -> list[str]:
        return words[words.index(keyword) + 1 :][:count]

    def metres(keyword: str, count: int) -> list[float]:
        *sizes, unit = after(keyword, count + 1)
        return [float(size) * UNITS[unit.lower()] for size in sizes]

    corners: list[Point] = []
    if "BYPOLYGON" in words:
        numbers = [float(n) for n in after("BYPOLYGON", 1 + 2 * int(after("BYPOLYGON", 1)[0]))]
        corners = list(zip(numbers[1::2], numbers[2::2], strict=True))
        centre = centroid(corners)
    elif "FROMMEMBER" in words:
        centre = members[after("FROMMEMBER", 1)[0].encode("latin-1")]
    else:
        lon, lat = after("FROMLONLAT", 2)
        centre = float(lon), float(lat)

    def holds(point: Point) -> bool:
        if corners:
            return in_polygon(corners, point)
        if "BYRADIUS" in words:
            return distance_m(centre, point) <= metres("BYRADIUS", 1)[0]
        (width, height), abreast = metres("BYBOX", 2), (centre[0], point[1])
        return distance_m(centre, abreast) <= height / 2 and distance_m(abreast, point) <= width / 2

    return Scan(
        {name: distance_m(centre, point) for name, point in members.items() if holds(point)},
        count=int(after("COUNT", 1)[0]) if "COUNT" in words else None,
        sign=-1 if "DESC" in words else 1,
        any="ANY" in words,
    )
