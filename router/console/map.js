// A Web Mercator view on a canvas, moved by mouse, touch and keyboard. It draws nothing itself.

const ZOOM_MIN = 1.5;
const ZOOM_MAX = 20;
const EQUATOR_M = 40075017;
const RADIANS = Math.PI / 180;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const wrap = (lon) => lon - 360 * Math.round(lon / 360);
/** The world is the unit square, with y growing southward. */
export const worldX = (lon) => lon / 360 + 0.5;
export const worldY = (lat) => 0.5 - Math.asinh(Math.tan(clamp(lat, -89, 89) * RADIANS)) / (2 * Math.PI);
const latitude = (y) => Math.atan(Math.sinh((0.5 - y) * 2 * Math.PI)) / RADIANS;

export class MapView {
  x = 0.5;
  y = 0.42;
  zoom = 2;
  #frame = 0;
  #settling = 0;

  /** `draw` returns whether it wants another frame. */
  constructor(canvas, { draw, onClick, onSettle }) {
    Object.assign(this, { canvas, draw, onClick, onSettle });
    this.#listen();
    new ResizeObserver(() => this.#moved()).observe(canvas);
  }

  get width() { return innerWidth; }
  get height() { return innerHeight; }
  /** The width of the world, in pixels. */
  get size() { return 256 * 2 ** this.zoom; }
  get centre() { return this.place(this.width / 2, this.height / 2); }
  get metresPerPixel() { return (EQUATOR_M * Math.cos(latitude(this.y) * RADIANS)) / this.size; }

  /** The pixel of the copy of a place that is nearest to the view. */
  pixel(lat, lon) {
    const dx = worldX(lon) - this.x;
    return [this.width / 2 + (dx - Math.round(dx)) * this.size, this.height / 2 + (worldY(lat) - this.y) * this.size];
  }

  place(px, py) {
    const lon = (this.x + (px - this.width / 2) / this.size - 0.5) * 360;
    return { lat: latitude(this.y + (py - this.height / 2) / this.size), lon: wrap(lon) };
  }

  /** West, south, east, north. Across the antimeridian, west is the greater. */
  get bbox() {
    const [a, b] = [this.place(0, this.height), this.place(this.width, 0)];
    return this.width >= this.size ? [-180, a.lat, 180, b.lat] : [a.lon, a.lat, b.lon, b.lat];
  }

  goTo({ lat, lon }, zoom = this.zoom) {
    Object.assign(this, { x: worldX(lon), y: worldY(lat), zoom: clamp(zoom, ZOOM_MIN, ZOOM_MAX) });
    this.#moved();
  }

  /** Shows a circle whole. */
  frame(centre, radiusM) {
    const pixels = Math.min(this.width, this.height) / 2;
    this.goTo(centre, Math.log2((EQUATOR_M * Math.cos(centre.lat * RADIANS) * pixels) / radiusM / 256));
  }

  panBy(dx, dy) {
    this.x += dx / this.size;
    this.y += dy / this.size;
    this.#moved();
  }

  /** Keeps the place under the pixel where it is. */
  zoomBy(steps, px = this.width / 2, py = this.height / 2) {
    const [dx, dy] = [px - this.width / 2, py - this.height / 2];
    const before = this.size;
    this.zoom = clamp(this.zoom + steps, ZOOM_MIN, ZOOM_MAX);
    this.panBy(dx * (this.size / before - 1), dy * (this.size / before - 1));
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      const { canvas } = this;
      const [width, height] = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const pen = canvas.getContext("2d");
      pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      pen.clearRect(0, 0, this.width, this.height);
      if (this.draw(pen)) this.redraw();
    });
  }

  #moved() {
    this.x -= Math.floor(this.x);
    this.y = clamp(this.y, 0, 1);
    this.redraw();
    clearTimeout(this.#settling);
    this.#settling = setTimeout(this.onSettle, 150);
  }

  #listen() {
    const { canvas } = this;
    const pointers = new Map();
    let travelled = 0;
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, event);
    };
    canvas.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      pointers.set(event.pointerId, event);
      travelled += Math.hypot(event.x - last.x, event.y - last.y);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      if (!other) return this.panBy(last.x - event.x, last.y - event.y);
      const spread = (pointer) => Math.hypot(pointer.x - other.x, pointer.y - other.y) || 1;
      this.zoomBy(Math.log2(spread(event) / spread(last)), other.x, other.y);
    };
    canvas.onpointerup = (event) => {
      if (pointers.delete(event.pointerId) && travelled < 5) this.onClick(this.place(event.x, event.y));
    };
    canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(clamp(-event.deltaY / (event.deltaMode ? 6 : 240), -1, 1), event.x, event.y);
    }, { passive: false });
    const keys = {
      ArrowLeft: () => this.panBy(-80, 0),
      ArrowRight: () => this.panBy(80, 0),
      ArrowUp: () => this.panBy(0, -80),
      ArrowDown: () => this.panBy(0, 80),
      "+": () => this.zoomBy(1),
      "=": () => this.zoomBy(1),
      "-": () => this.zoomBy(-1),
      Enter: () => this.onClick(this.centre),
    };
    canvas.onkeydown = (event) => keys[event.key]?.();
  }
}
