// ioredis with its default settings. Takes nearby's RESP port.

const assert = require("node:assert/strict");
const Redis = require("ioredis");

async function check(client) {
  const replies = await client
    .multi()
    .del("sicily")
    .geoadd("sicily", 13.361389, 38.115556, "Palermo", 15.087269, 37.502669, "Catania")
    .geosearch("sicily", "FROMLONLAT", 15, 37, "BYRADIUS", 100, "km", "WITHDIST")
    .exec();
  assert.deepEqual(replies.slice(1), [
    [null, 2],
    [null, [["Catania", "56.4413"]]],
  ]);
  assert.deepEqual(await client.geohash("sicily", "Palermo", "Rome"), ["sqc8b49rny0", null]);
  await assert.rejects(client.set("a", "b"), /This is nearby/);
  await client.quit();
}

check(new Redis(Number(process.argv[2]), "127.0.0.1"));
