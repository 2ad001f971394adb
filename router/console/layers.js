// Draws the data: the heatmap, the cells that were asked, the moving objects and the hits.

import { shardColour } from "./dom.js";

const EARTH_RADIUS_M = 6371008.8;
const RADIANS = Math.PI / 180;
const GLIDE_MS = 1000;
const NUMBERED_HITS = 30;

/** Objects that glide from where they were drawn to where they were last seen. */
export class Fleet {
  #objects = new Map();
  #seenAt = 0;
  #moving = false;

  see(hits) {
    const now = performance.now();
    const seen = hits.map((to) => [to.id, { from: this.position(to.id, now) ?? to, to }]);
    this.#objects = new Map(seen);
    this.#seenAt = now;
    this.#moving = seen.some(([, { from, to }]) => from.lat !== to.lat || from.lon !== to.lon);
  }

  position(id, now) {
    const { from, to } = this.#objects.get(id) ?? {};
    const part = (now - this.#seenAt) / GLIDE_MS;
    if (!to || part >= 1 || Math.abs(to.lon - from.lon) > 180) return to;
    return { lat: from.lat + (to.lat - from.lat) * part, lon: from.lon + (to.lon - from.lon) * part };
  }

  /** Returns whether anything is still on its way. */
  draw(pen, map) {
    const now = performance.now();
    const radius = this.#objects.size > 1500 ? 1.6 : 2.3;
    pen.fillStyle = "#4fd6bec4";
    for (const id of this.#objects.keys()) {
      const { lat, lon } = this.position(id, now);
      dot(pen, map.pixel(lat, lon), radius);
    }
    return this.#moving && now - this.#seenAt < GLIDE_MS;
  }
}

function dot(pen, [x, y], radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

/** Traces `[lon, lat]` corners, each on the copy of the world nearest to the one before. */
function trace(pen, map, corners) {
  let last;
  pen.beginPath();
  for (const [lon, lat] of corners) {
    const [x, y] = map.pixel(lat, lon);
    last = x + map.size * Math.round(((last ?? x) - x) / map.size);
    pen.lineTo(last, y);
  }
}

export function outerRings({ geometry }) {
  return (geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates).map(([ring]) => ring);
}

export function drawHeat(pen, map, features) {
  const most = features.reduce((most, { properties }) => Math.max(most, properties.count), 2);
  for (const feature of features) {
    const heat = Math.sqrt(feature.properties.count / most);
    pen.fillStyle = `hsl(${255 + 150 * heat} ${55 + 40 * heat}% ${42 + 20 * heat}% / ${0.16 + 0.62 * heat})`;
    for (const ring of outerRings(feature)) {
      trace(pen, map, ring);
      pen.fill();
    }
  }
}

export function drawCells(pen, map, cells) {
  pen.lineWidth = 1.5;
  for (const { shard, corners } of cells) {
    trace(pen, map, corners);
    pen.closePath();
    pen.fillStyle = shardColour(shard, 0.09);
    pen.strokeStyle = shardColour(shard, 0.85);
    pen.fill();
    pen.stroke();
  }
}

/** The points at a distance from a centre, on the sphere. */
function circle({ lat, lon }, radiusM) {
  const [from, arc] = [lat * RADIANS, Math.min(Math.PI, radiusM / EARTH_RADIUS_M)];
  const { sin, cos } = Math;
  return Array.from({ length: 181 }, (_, step) => {
    const bearing = step * 2 * RADIANS;
    const height = sin(from) * cos(arc) + cos(from) * sin(arc) * cos(bearing);
    const east = Math.atan2(sin(bearing) * sin(arc) * cos(from), cos(arc) - sin(from) * height);
    return [lon + east / RADIANS, Math.asin(height) / RADIANS];
  });
}

export function drawSearch(pen, map, { centre, radiusM, hits }, fleet) {
  const origin = map.pixel(centre.lat, centre.lon);
  trace(pen, map, circle(centre, radiusM ?? hits.at(-1)?.distance_m ?? 0));
  Object.assign(pen, { strokeStyle: "#ffffffb0", lineWidth: 1.2 });
  pen.setLineDash([5, 5]);
  pen.stroke();
  pen.setLineDash([]);

  const now = performance.now();
  const pixels = hits.map((hit) => fleet.position(hit.id, now) ?? hit).map(({ lat, lon }) => map.pixel(lat, lon));
  pen.beginPath();
  for (const pixel of pixels.slice(0, NUMBERED_HITS)) {
    pen.moveTo(...origin);
    pen.lineTo(...pixel);
  }
  Object.assign(pen, { strokeStyle: "#ffc85750", lineWidth: 1, textAlign: "center" });
  pen.stroke();

  // A hit gets its number only where there is room for one.
  const numbered = [origin];
  pen.fillStyle = "#ffc857";
  for (const pixel of pixels) dot(pen, pixel, 3);
  pen.font = "600 10px Inter, system-ui, sans-serif";
  pixels.slice(0, NUMBERED_HITS).forEach(([x, y], at) => {
    if (numbered.some(([px, py]) => Math.hypot(px - x, py - y) < 16)) return;
    numbered.push([x, y]);
    pen.fillStyle = "#ffc857";
    dot(pen, [x, y], 8);
    pen.fillStyle = "#241a02";
    pen.fillText(at + 1, x, y + 3.5);
  });
  for (const [colour, radius] of [["#ffffff30", 10], ["#090f1a", 6], ["#fff", 4.5]]) {
    pen.fillStyle = colour;
    dot(pen, origin, radius);
  }
}
