// What lies under the objects: a street map if the server names one, and otherwise a graticule,
// the world's towns as dots, and the names of its cities, all from the binary.

import { worldX, worldY } from "./map.js";

/** Beyond this, the tenth of a degree to which towns are rounded would show. */
const TOWNS_ZOOM_MAX = 7.5;
const TILE_ZOOM_MAX = 19;
const TILES_KEPT = 400;

export class Backdrop {
  #towns = [];
  #cities = [];
  #tiles = new Map();
  #picture = document.createElement("canvas");
  #pictureOf = "";

  constructor(map) {
    this.map = map;
  }

  async load(tileUrl) {
    this.tileUrl = tileUrl;
    if (!tileUrl) {
      const image = await createImageBitmap(await (await fetch("console/towns.png")).blob());
      const { width, height } = image;
      const pen = new OffscreenCanvas(width, height).getContext("2d");
      pen.drawImage(image, 0, 0);
      const { data } = pen.getImageData(0, 0, width, height);
      for (let at = 0; at < width * height; at++) {
        if (data[at * 4] < 128) continue;
        // Scattered within its square, so that dense regions do not look like a sieve.
        const [column, row] = [(at % width) + Math.random(), Math.floor(at / width) + Math.random()];
        this.#towns.push(worldX((column / width) * 360 - 180), worldY(90 - (row / height) * 180));
      }
      this.#cities = (await (await fetch("console/cities.json")).json()).cities;
    }
    this.#changed();
  }

  /** Objects move every frame and the view seldom does, so the picture is kept. */
  draw(pen) {
    const { map } = this;
    const view = [map.x, map.y, map.zoom, map.canvas.width, map.canvas.height].join();
    if (view !== this.#pictureOf) {
      this.#pictureOf = view;
      Object.assign(this.#picture, { width: map.canvas.width, height: map.canvas.height });
      const picture = this.#picture.getContext("2d");
      picture.scale(devicePixelRatio, devicePixelRatio);
      if (this.tileUrl) {
        this.#drawTiles(picture);
      } else {
        this.#drawGraticule(picture);
        this.#drawTowns(picture);
      }
    }
    pen.drawImage(this.#picture, 0, 0, map.width, map.height);
  }

  /** The largest cities first, and none where it would touch another. */
  drawNames(pen) {
    const { map } = this;
    const placed = [];
    pen.font = "500 12px Inter, system-ui, sans-serif";
    Object.assign(pen, { textAlign: "center", lineWidth: 3, lineJoin: "round", strokeStyle: "#090f1a", fillStyle: "#a9b7cf" });
    for (const [name, lat, lon] of this.#cities.slice(0, 8 * 3 ** (map.zoom - 1))) {
      const [x, y] = map.pixel(lat, lon);
      if (x < 0 || y < 0 || x > map.width || y > map.height) continue;
      if (placed.some(([px, py]) => Math.abs(px - x) < 110 && Math.abs(py - y) < 44)) continue;
      placed.push([x, y]);
      pen.strokeText(name, x, y);
      pen.fillText(name, x, y);
    }
  }

  #changed() {
    this.#pictureOf = "";
    this.map.redraw();
  }

  #drawGraticule(pen) {
    const { map } = this;
    const wanted = (140 * 360) / map.size;
    const power = 10 ** Math.floor(Math.log10(wanted));
    const step = Math.min(30, power * [1, 2, 5, 10].find((times) => times * power >= wanted));
    const [, south, , north] = map.bbox;
    const half = Math.min(180, (map.width / map.size) * 180);
    const { lon } = map.centre;
    for (let line = Math.ceil((lon - half) / step); line * step < lon + half; line++) {
      pen.rect(Math.round(map.pixel(0, line * step)[0]), 0, 1, map.height);
    }
    for (let line = Math.ceil(south / step); line * step < north; line++) {
      pen.rect(0, Math.round(map.pixel(line * step, 0)[1]), map.width, 1);
    }
    pen.fillStyle = "#131d2f";
    pen.fill();
  }

  #drawTowns(pen) {
    const { x: centreX, y: centreY, size, width, height, zoom } = this.map;
    if (zoom >= TOWNS_ZOOM_MAX) return;
    const side = Math.max(0.8, zoom / 3);
    pen.fillStyle = `rgb(96 122 170 / ${Math.min(0.55, (TOWNS_ZOOM_MAX - zoom) / 2)})`;
    for (let at = 0; at < this.#towns.length; at += 2) {
      const dx = this.#towns[at] - centreX;
      const x = width / 2 + (dx - Math.round(dx)) * size;
      const y = height / 2 + (this.#towns[at + 1] - centreY) * size;
      if (x > 0 && y > 0 && x < width && y < height) pen.fillRect(x, y, side, side);
    }
  }

  #drawTiles(pen) {
    const { map } = this;
    const z = Math.min(TILE_ZOOM_MAX, Math.round(map.zoom));
    const [across, side] = [2 ** z, map.size / 2 ** z];
    const [left, top] = [map.width / 2 - map.x * map.size, map.height / 2 - map.y * map.size];
    for (let y = Math.max(0, Math.floor(-top / side)); y < across && top + y * side < map.height; y++) {
      for (let x = Math.floor(-left / side); left + x * side < map.width; x++) {
        const tile = this.#tile(z, ((x % across) + across) % across, y);
        if (tile.naturalWidth) pen.drawImage(tile, left + x * side, top + y * side, side + 0.5, side + 0.5);
      }
    }
    // Dimmed, so that the objects stand out on any style of map.
    pen.fillStyle = "#090f1a8c";
    pen.fillRect(0, 0, map.width, map.height);
  }

  #tile(z, x, y) {
    const src = this.tileUrl.replace("{z}", z).replace("{x}", x).replace("{y}", y);
    const tile = this.#tiles.get(src) ?? Object.assign(new Image(), { onload: () => this.#changed(), src });
    this.#tiles.delete(src);
    this.#tiles.set(src, tile);
    if (this.#tiles.size > TILES_KEPT) this.#tiles.delete(this.#tiles.keys().next().value);
    return tile;
  }
}
