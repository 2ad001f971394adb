"""Random commands, crowded on a few keys and on the places where GEO goes wrong."""

from random import Random

KEYS = ["a", "b", "c", "fleet:\xff\r\n", "stored"]
# Valkey reads a stored distance as a position, so no GEO command is sent to this key.
DISTANCES = "distances"
LAT_MAX = 85.05112878
PLACES = [(2.35, 48.85), (-74.0, 40.7), (179.99, -16.5), (-180.0, 65.0), (20.0, 84.9), (0.0, 0.0)]
UNITS = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.34}
JUNK = ["junk", "", "-1", "0", "nan", "1e999", "200", "1.5", " 1"]


class Commands(Random):
    def command(self) -> list[str]:
        makers = {
            self.add: 30,
            self.search: 30,
            self.store: 2,
            self.get: 15,
            self.remove: 5,
            self.sorted_set: 6,
            self.whole_key: 6,
        }
        words = self.choices(list(makers), list(makers.values()))[0]()
        if self.random() < 0.04 and words[0] not in ("zscan", "geosearchstore"):
            at = self.randrange(1, len(words) + 1)
            words[at : at + self.randrange(2)] = self.some(self.choice(JUNK))
        return words

    def some(self, *options: str) -> list[str]:
        return [word for option in options if self.random() < 0.4 for word in option.split(" ")]

    def key(self) -> str:
        return self.choices([*KEYS, "absent"], [8, 4, 2, 1, 1, 1])[0]

    def member(self) -> str:
        number = int(200 * self.random() ** 2)
        return {0: "", 1: "\0\xfe\r\n", 2: "long " * 40}.get(number, f"m{number}")

    def members(self) -> list[str]:
        return [self.member() for _ in range(self.choice([1, 1, 2, 8]))]

    def point(self, around: tuple[float, float] | None = None) -> list[str]:
        lon, lat = around or self.choice(PLACES)
        spread = self.choice([0, 1e-5, 1e-3, 0.05, 0.05, 2, 60])
        lon, lat = self.gauss(lon, spread), self.gauss(lat, spread)
        lon = 180.0 if self.random() < 0.005 else (lon + 180) % 360 - 180
        return [repr(lon), repr(max(-LAT_MAX, min(LAT_MAX, lat)))]

    def lengths(self, count: int) -> list[str]:
        unit = self.choice(list(UNITS))
        metres = 10 ** self.uniform(-1, 7.6) if self.random() < 0.97 else 0
        sizes = [f"{metres * self.uniform(0.3, 1) / UNITS[unit]:.6g}" for _ in range(count)]
        return [*sizes, self.choice([unit, unit.upper()])]

    def add(self) -> list[str]:
        options = self.some("CH") + self.choice([[], [], ["NX"], ["xx"]])
        members = [word for member in self.members() for word in [*self.point(), member]]
        return ["geoadd", self.choice(KEYS[:1] * 3 + KEYS), *options, *members]

    def remove(self) -> list[str]:
        return ["zrem", self.key(), *self.members()]

    def get(self) -> list[str]:
        name = self.choice(["geopos", "geohash", "zmscore", "zscore", "geodist"])
        if name == "geodist":
            return [name, self.key(), self.member(), self.member(), *self.some("km")]
        return [name, self.key(), *([self.member()] if name == "zscore" else self.members())]

    def shape(self) -> list[str]:
        if self.random() < 0.15:
            place = self.choice(PLACES)
            corners = [self.point(place) for _ in range(self.randint(3, 7))]
            # Keeps the edges off the members at the limits: on an edge, Valkey may go either way.
            numbers = [repr(float(word) * 0.9999999) for pair in corners for word in pair]
            return ["BYPOLYGON", str(len(corners)), *numbers] * self.choice([1, 1, 1, 2])
        centre = self.choice([["FROMMEMBER", self.member()], ["FROMLONLAT", *self.point()]])
        area = self.choice([["BYRADIUS", *self.lengths(1)], ["BYBOX", *self.lengths(2)]])
        return self.choice([centre + area, area + centre])

    def circle(self, suffix: str) -> list[str]:
        if self.random() < 0.5:
            return ["georadius" + suffix, self.key(), *self.point(), *self.lengths(1)]
        return ["georadiusbymember" + suffix, self.key(), self.member(), *self.lengths(1)]

    def ranking(self) -> list[str]:
        count = f"COUNT {self.choice([1, 3, 20, 500])}" + self.choice(["", "", " ANY"])
        return self.choice([[], ["ASC"], ["ASC"], ["DESC"]]) + self.some(count)

    def search(self) -> list[str]:
        if self.random() < 0.6:
            words = ["geosearch", self.key(), *self.shape()]
        else:
            words = self.circle(self.choice(["", "_ro"]))
        return words + self.ranking() + self.some("WITHCOORD", "WITHDIST", "WITHHASH")

    def store(self) -> list[str]:
        option, target = self.choice([("STORE", "stored"), ("STOREDIST", DISTANCES)])
        if self.random() < 0.5:
            return self.circle("") + self.ranking() + [option, target]
        options = self.ranking() + ([option] if target == DISTANCES else [])
        return ["geosearchstore", target, self.key(), *self.shape(), *options]

    def sorted_set(self) -> list[str]:
        key = self.choice([self.key(), DISTANCES])
        ranks = [str(self.choice([0, -1, self.randint(-30, 30)])) for _ in range(2)]
        scores = [self.choice(["-inf", "(0", "1e15"]), self.choice(["+inf", "(3.7e15", "500"])]
        limit = f"LIMIT {self.randint(0, 5)} {self.randint(-1, 9)}"
        return self.choice(
            [
                ["zrange", key, *ranks, *self.some("REV", "WITHSCORES")],
                ["zrevrange", key, *ranks, *self.some("WITHSCORES")],
                ["zrange", key, *scores, "BYSCORE", *self.some(limit, "WITHSCORES")],
                ["zrangebyscore", key, *scores, *self.some(limit, "WITHSCORES")],
                ["zscan", self.key(), "0", "COUNT", "5000", *self.some("MATCH m[1-3]*")],
                ["zscore", key, self.member()],
            ]
        )

    def whole_key(self) -> list[str]:
        key, seconds = self.key(), str(self.randrange(10**4, 10**9))
        if self.random() < 0.04:
            return self.choice([["del", key, self.key()], ["unlink", key], ["expire", key, "-1"]])
        if self.random() < 0.002:
            return [self.choice(["flushall", "flushdb"])]
        return self.choice(
            [
                [self.choice(["zcard", "type", "ttl", "persist"]), key],
                ["expire", key, seconds, *self.some(self.choice(["NX", "XX", "GT", "LT"]))],
                ["exists", key, self.key(), key],
                self.choice([["dbsize"], ["keys", self.choice(["*", "?", "[a-b]", "*e*"])]]),
            ]
        )
