"""A check-in game: find sights, check in at them, and rank the players afterwards.

    nearby serve --data-dir /tmp/checkin &
    python examples/checkin.py [HOST:PORT]

Every check-in is stored, once, as the phone reported it. The rules that give rewards are applied to
the stored records later, so they can change without losing anything.
"""

import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import nearby

SIGHTS = {
    "Eiffel Tower": (48.85837, 2.29448),
    "Trocadéro": (48.86290, 2.28722),
    "Louvre": (48.86061, 2.33764),
    "Notre-Dame": (48.85297, 2.34990),
    "Colosseum": (41.89021, 12.49223),
}
REACH_M = 150
SPEED_MAX_M_S = 250  # An airliner.


class Visit(NamedTuple):
    """What a phone queues while it is offline. `serial` counts that player's check-ins."""

    player: str
    serial: int
    sight: str
    point: tuple[float, float]
    at: datetime


def check_in(checkins: nearby.Collection, visit: Visit) -> nearby.Outcome:
    """Safe to repeat. For a day, the request id gives a repeat the first answer. After that, the
    condition still keeps the first record."""
    key = f"{visit.player}/{visit.serial}"
    about = {"player": visit.player, "sight": visit.sight}
    written = checkins.put(
        key, visit.point, about, request_id=key, observed_at=visit.at, only_if="absent"
    )
    return written.outcome


def leaderboard(sights: nearby.Collection, checkins: nearby.Collection) -> Counter[str]:
    """A point for each sight that a player has truly reached."""
    rewarded: set[tuple[str, str]] = set()
    last_true: dict[str, nearby.Object] = {}
    for record in sorted(checkins.scan(), key=lambda record: (seconds(record), record.id)):
        player, sight = str(record.attributes["player"]), str(record.attributes["sight"])
        before = last_true.get(player)
        if not sights.count(near=record, radius_m=REACH_M, where=nearby.attr("name") == sight):
            verdict = "too far away"
        elif before and checkins.distance_m(before.id, record.id) > SPEED_MAX_M_S * (
            seconds(record) - seconds(before)
        ):
            verdict = "impossibly fast"
        else:
            verdict = "been here before" if (player, sight) in rewarded else "rewarded"
            rewarded.add((player, sight))
            last_true[player] = record
        print(f"  {record.id} at {sight}: {verdict}")
    return Counter(player for player, _ in rewarded)


def seconds(record: nearby.Object) -> float:
    return (record.observed_at_ms or record.written_at_ms) / 1000


def main(client: nearby.Client) -> None:
    sights, checkins = client.collection("checkin:sights"), client.collection("checkin:records")
    sights.put_many((name, lat, lon, {"name": name}) for name, (lat, lon) in SIGHTS.items())
    print("Sights within 2 km:")
    for hit in sights.search(near=(48.8600, 2.2900), radius_m=2000):
        print(f"  {hit.id}, {hit.distance_m:.0f} m")

    start, minute = datetime(2026, 5, 1, 9, tzinfo=UTC), timedelta(minutes=1)
    queue = [
        Visit("red", 1, "Eiffel Tower", (48.8585, 2.2946), start),
        Visit("red", 2, "Louvre", (48.8607, 2.3373), start + 50 * minute),
        Visit("red", 3, "Notre-Dame", (48.8531, 2.3495), start + 90 * minute),
        Visit("blue", 1, "Trocadéro", (48.8628, 2.2874), start + 5 * minute),
        Visit("blue", 2, "Colosseum", (41.8903, 12.4921), start + 15 * minute),
        Visit("blue", 3, "Louvre", (48.8700, 2.3000), start + 60 * minute),
    ]
    # The phones send their queues, miss the answers, and send them again.
    for visit in queue + queue:
        check_in(checkins, visit)
    print(f"Sent {2 * len(queue)} check-ins, stored {checkins.count()}:")

    ranking = leaderboard(sights, checkins).most_common()
    print("Leaderboard:", ", ".join(f"{player} {points}" for player, points in ranking))


if __name__ == "__main__":
    with nearby.Client(*sys.argv[1:2]) as connection:
        main(connection)
