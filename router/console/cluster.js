// The panel of nodes, leaders and skew.

import { call } from "./api.js";
import { byId, bytes, count, counted, fill, make, swatch } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export async function refreshCluster() {
  const panel = byId("cluster");
  try {
    fill(panel, describe(await call("v1/status")));
    panel.hidden = false;
  } catch (error) {
    fill(panel, [heading("unreachable", true), make("small", error.message)]);
    // A token for some collections only may not see the cluster.
    panel.hidden = error.kind === "forbidden";
  }
}

const heading = (state, bad) => make("header", make("h2", "Cluster"), make(bad ? "span.badge.bad" : "span.badge", state));

function describe({ healthy, settled, objects, grid, nodes, shards, fullest, moves, splitting }) {
  const rate = shards.reduce((sum, shard) => sum + shard.operations_per_s, 0);
  const figures = [[compact.format(objects), "objects"], [compact.format(Math.round(rate)), "per second"], [shards.length, "shards"], [grid, "grid"]];
  const notes = [
    fullest && `The fullest shard holds ${fullest.times_mean.toFixed(1)}× the mean.`,
    moves.length && `Moving ${counted(moves.length, "replica")}.`,
    splitting.length && `Splitting ${counted(splitting.length, "cell")}.`,
  ];
  return [
    heading(!healthy ? "degraded" : settled ? "healthy" : "rebalancing", !healthy),
    make("div.figures", ...figures.map(([value, name]) => make("div", make("b", value), make("small", name)))),
    ...nodes.map((node) => describeNode(node, shards.filter((shard) => shard.leader === node.address))),
    bars(shards),
    ...notes.filter(Boolean).map((note) => make("small", note)),
  ];
}

function describeNode({ address, zone, state, up, replicas, memory_bytes }, led) {
  const facts = up ? [`leads ${led.length} of ${replicas}`, bytes(memory_bytes)] : ["down"];
  return make(
    up ? "div.node" : "div.node.down",
    Object.assign(make("p", address), { title: address }),
    make("small", [...facts, zone, state !== "active" && state].filter(Boolean).join(" · ")),
    make("div.led", ...led.map((shard) => swatch(shard.id))),
  );
}

function bars(shards) {
  const most = Math.max(1, ...shards.map((shard) => shard.objects));
  const mean = make("hr");
  mean.style.bottom = `${(100 * shards.reduce((sum, shard) => sum + shard.objects, 0)) / shards.length / most}%`;
  const chart = make("div.bars", mean, ...shards.map(({ id, objects }) => {
    const bar = swatch(id, "i");
    bar.style.height = `${(100 * objects) / most}%`;
    bar.title += `: ${count(objects)} objects`;
    return bar;
  }));
  chart.style.gap = shards.length > 64 ? "0" : "2px";
  return chart;
}
