"""redis-py with its default settings, and with each protocol version. Takes nearby's RESP port."""

import sys

import redis


def check(client: redis.Redis) -> None:
    client.delete("sicily")
    # The default pipeline is a transaction.
    pipeline = client.pipeline()
    pipeline.geoadd("sicily", [13.361389, 38.115556, "Palermo", 15.087269, 37.502669, "Catania"])
    pipeline.geodist("sicily", "Palermo", "Catania", "km")
    pipeline.expire("sicily", 100)
    assert pipeline.execute() == [2, 166.2742, True]
    hits = client.geosearch(
        "sicily", longitude=15, latitude=37, radius=200, unit="km", sort="ASC", withdist=True
    )
    assert hits == [[b"Catania", 56.4413], [b"Palermo", 190.4424]], hits
    assert dict(client.zscan_iter("sicily"))[b"Palermo"] == 3479099956230698
    assert b"sicily" in client.scan_iter()
    assert client.ping()
    assert "nearby_version" in str(client.info())


port = int(sys.argv[1])
check(redis.Redis("127.0.0.1", port))
check(redis.Redis("127.0.0.1", port, protocol=2))
check(redis.Redis("127.0.0.1", port, protocol=3))
