// The list of hits, and how they were found.

import { byId, count, counted, distance, duration, fill, make, swatch } from "./dom.js";

const SHARDS_LISTED = 4;

export function showHint(text) {
  fill(byId("summary"), [make("p", text)]);
  fill(byId("hits"), []);
}

export function showResults({ hits, explanation }) {
  // A search that widens asks its shards again, so the last question to each stands.
  const asked = [...new Map(explanation.asked.map((question) => [question.shard, question])).values()];
  asked.sort((a, b) => b.hits - a.hits);
  const shards = asked.slice(0, SHARDS_LISTED).map(({ shard, node, candidates, took_ms }) => {
    const cost = make("span", `${count(candidates)} weighed, ${duration(took_ms)}`);
    return Object.assign(make("div.asked", swatch(shard), `shard ${shard}`, cost), { title: node });
  });
  const took = make("b", duration(explanation.took_ms));
  const headline = make("p", make("b", counted(hits.length, "hit")), " in ", took, ` from ${counted(asked.length, "shard")}`);
  fill(byId("summary"), [headline, ...shards]);
  fill(byId("hits"), hits.map(row));
}

function row({ id, lat, lon, distance_m, attributes }, at) {
  const { name, ...others } = attributes;
  const details = Object.entries(others).map(([key, value]) => `${key} ${value}`);
  const detail = (name === undefined ? details : [id, ...details]).join(" · ");
  const item = make(
    "li",
    make("span.rank", at + 1),
    make("span.name", name ?? id),
    make("span", distance(distance_m)),
    Object.assign(make("small", detail), { title: detail }),
  );
  Object.assign(item.dataset, { lat, lon });
  return item;
}
