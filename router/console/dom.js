// Builds page elements. Strings become text nodes, so nothing that users stored is ever markup.

export const byId = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "p.note". */
export function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.className = classes.join(" ");
  element.append(...children);
  return element;
}

/** Leaves unchanged content alone, so that a refresh keeps the reader's selection. */
export function fill(element, children) {
  const old = element.children;
  if (old.length !== children.length || children.some((child, at) => !child.isEqualNode(old[at]))) {
    element.replaceChildren(...children);
  }
}

/** The golden angle keeps the hues of any run of shards apart. */
export const shardColour = (shard, alpha = 1) => `hsl(${(shard * 137.5 + 200) % 360} 72% 66% / ${alpha})`;

export function swatch(shard, tag = "i.swatch") {
  const element = make(tag);
  element.style.background = shardColour(shard);
  element.title = `shard ${shard}`;
  return element;
}

const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const count = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const distance = (m) => (m < 1000 ? `${Math.round(m)} m` : `${short.format(m / 1000)} km`);
export const duration = (ms) => (ms < 1 ? `${Math.round(ms * 1000)} µs` : `${short.format(ms)} ms`);
export const bytes = (n) => (n < 1e9 ? `${short.format(n / 1e6)} MB` : `${short.format(n / 1e9)} GB`);
