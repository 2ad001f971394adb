// Joins the form, the map and the API. The address's fragment holds the view, so it can be shared.

import { call, corners, heatmap, repeat, search } from "./api.js";
import { Backdrop } from "./backdrop.js";
import { refreshCluster } from "./cluster.js";
import { byId, count, counted, distance, fill, make } from "./dom.js";
import { Fleet, drawCells, drawHeat, drawSearch, outerRings } from "./layers.js";
import { MapView } from "./map.js";
import { showHint, showResults } from "./results.js";

const LIVE_OBJECTS_MAX = 5000;
const FIELDS = ["collection", "radius", "limit", "where"];
const SWITCHES = ["live", "heat", "cells"];

const form = byId("query").elements;
const fleet = new Fleet();
const shown = { centre: null, found: null, cells: [], heat: [] };
const problems = new Map();
const legend = { live: "", heat: "" };
/** The form as it was last confirmed, so that half-typed text is never sent. */
let query = {};
let refresh = {};

const map = new MapView(byId("map"), {
  draw(pen) {
    backdrop.draw(pen);
    drawHeat(pen, map, shown.heat);
    if (query.cells) drawCells(pen, map, shown.cells);
    const moving = fleet.draw(pen, map);
    backdrop.drawNames(pen);
    if (shown.found) drawSearch(pen, map, shown.found, fleet);
    showFooter();
    return moving;
  },
  onClick(centre) {
    shown.centre = centre;
    changed("search");
  },
  onSettle: () => changed("live", "heat"),
});
const backdrop = new Backdrop(map);

function showFooter() {
  const power = 10 ** Math.floor(Math.log10(map.metresPerPixel * 130));
  const metres = power * [5, 2, 1].find((times) => times * power <= map.metresPerPixel * 130);
  byId("scale").style.width = `${metres / map.metresPerPixel}px`;
  byId("scale").textContent = distance(metres);
  byId("legend").textContent = Object.values(legend).filter(Boolean).join(" · ");
}

function changed(...layers) {
  if (!refresh.search) return;
  const text = (place) => `${place.lat.toFixed(5)},${place.lon.toFixed(5)}`;
  const state = { ...query, view: `${text(map.centre)},${map.zoom.toFixed(2)}`, near: shown.centre ? text(shown.centre) : "" };
  history.replaceState(null, "", `#${new URLSearchParams(state)}`);
  for (const layer of layers) refresh[layer]();
}

/** Keeps a layer fresh. `load` asks, and `show` takes its answer, or nothing if there is none. */
function watch(name, pauseMs, load, show) {
  return repeat(pauseMs, async (outdated) => {
    let answer, problem;
    try {
      if (query.collection) answer = await load({ where: query.where || null });
    } catch (error) {
      problem = error.message;
    }
    if (outdated()) return;
    problems.set(name, problem);
    const first = [...problems.values()].find(Boolean);
    Object.assign(byId("problem"), { textContent: first ?? "", hidden: !first });
    show(answer);
    map.redraw();
  });
}

async function loadSearch(filter) {
  const { centre } = shown;
  if (!centre) return null;
  const radiusM = query.radius === "" ? null : query.radius * 1000;
  const answer = await search(query.collection, { ...filter, ...centre, radius: radiusM, limit: +query.limit, explain: true });
  const shardOf = new Map(answer.explanation.asked.flatMap(({ shard, cells }) => cells.map((cell) => [cell, shard])));
  const outlines = await corners([...shardOf.keys()]);
  const cells = [...shardOf].map(([cell, shard]) => ({ shard, corners: outlines.get(cell) }));
  return { ...answer, centre, radiusM, cells };
}

function showSearch(found) {
  Object.assign(shown, { found, cells: found?.cells ?? [] });
  if (found) showResults(found);
  else showHint(query.collection ? "Click the map to search." : "No collection yet. Try: nearby import shops shops.csv");
}

function loadLive(filter) {
  const request = { ...filter, ...map.centre, bbox: map.bbox, limit: LIVE_OBJECTS_MAX, select: [] };
  return query.live && search(query.collection, request);
}

function showLive(answer) {
  const hits = answer?.hits ?? [];
  fleet.see(hits);
  const all = hits.length < LIVE_OBJECTS_MAX;
  legend.live = !answer ? "" : all ? `${counted(hits.length, "object")} in view` : `the ${count(hits.length)} objects nearest the centre`;
}

function loadHeat(filter) {
  // Each H3 resolution shortens an edge by √7, from about 1,281 km.
  const resolution = Math.round(Math.log(1281e3 / (map.metresPerPixel * 15)) / Math.log(Math.sqrt(7)));
  return query.heat && heatmap(query.collection, { ...filter, bbox: map.bbox, grid: `h3:${Math.min(15, Math.max(0, resolution))}` });
}

const hottest = (features) => features.reduce((a, b) => (b.properties.count > a.properties.count ? b : a));

function showHeat(answer) {
  shown.heat = answer?.features ?? [];
  legend.heat = shown.heat.length ? `up to ${count(hottest(shown.heat).properties.count)} per hexagon` : "";
}

/** Goes to where the collection is densest, and searches there. */
async function visit(collection) {
  let cell;
  for (const grid of ["h3:3", "h3:7"]) {
    const { features } = await heatmap(collection, { grid, cells: cell && [cell.properties.cell] });
    if (!features.length) return;
    cell = hottest(features);
  }
  const [lon, lat] = outerRings(cell)[0][0];
  const { hits } = await search(collection, { lat, lon, limit: 300, select: [] });
  shown.centre = { lat, lon };
  map.frame(shown.centre, Math.max(500, 1.3 * (hits.at(Math.floor(hits.length * 0.7))?.distance_m ?? 0)));
}

async function apply({ travel }) {
  if (!byId("query").checkValidity()) return;
  query = Object.fromEntries([
    ...FIELDS.map((name) => [name, form[name].value.trim()]),
    ...SWITCHES.map((name) => [name, form[name].checked]),
  ]);
  // Whatever went wrong, the layers will meet it too and say so.
  if (travel && query.collection) await visit(query.collection).catch(() => {});
  changed("search", "live", "heat");
}

async function listCollections() {
  const { collections } = await call("v1/collections").catch(() => ({ collections: [] }));
  fill(byId("collections"), collections.map((name) => make("option", name)));
  return collections;
}

function restore(saved) {
  for (const name of FIELDS) form[name].value = saved.get(name) ?? form[name].value;
  for (const name of SWITCHES) form[name].checked = (saved.get(name) ?? `${form[name].checked}`) === "true";
  const [view, near] = ["view", "near"].map((name) => (saved.get(name) ?? "").split(",").map(parseFloat));
  if (near.length === 2 && near.every(Number.isFinite)) shown.centre = { lat: near[0], lon: near[1] };
  const placed = view.length === 3 && view.every(Number.isFinite);
  if (placed) map.goTo({ lat: view[0], lon: view[1] }, view[2]);
  return placed && form.collection.value !== "";
}

byId("query").onchange = (event) => apply({ travel: event.target === form.collection });
// A browser offers only the names that match the field's text, so it is emptied while one is chosen.
form.collection.onfocus = () => {
  Object.assign(form.collection, { placeholder: form.collection.value, value: "" });
  listCollections();
};
form.collection.onblur = () => (form.collection.value ||= query.collection ?? "");
form.collection.addEventListener("change", () => form.collection.blur());
byId("zoom-in").onclick = () => map.zoomBy(1);
byId("zoom-out").onclick = () => map.zoomBy(-1);
byId("hits").onclick = (event) => {
  const { lat, lon } = event.target.closest("li")?.dataset ?? {};
  if (lat) map.goTo({ lat: +lat, lon: +lon });
};

const placed = restore(new URLSearchParams(location.hash.slice(1)));
const settings = await call("console/settings.json");
if (settings.tile_url) byId("credit").textContent = settings.tile_credit ?? "";
// The map works without its backdrop, and a router that is away is reported below.
backdrop.load(settings.tile_url).catch(() => {});
repeat(1000, refreshCluster);
const [first = ""] = await listCollections();
form.collection.value ||= first;
await apply({ travel: !placed });
refresh = {
  search: watch("search", 1000, loadSearch, showSearch),
  live: watch("live", 900, loadLive, showLive),
  heat: watch("heat", 3000, loadHeat, showHeat),
};
