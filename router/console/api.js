// Calls the router's HTTP API. When a token is wanted, it asks for one and goes on.

import { byId } from "./dom.js";

let asking = null;

function askForToken() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("login");
    const field = dialog.querySelector("input");
    if (sessionStorage.token) byId("login-note").textContent = "The server does not know that token.";
    dialog.onclose = () => {
      // A header takes only ASCII, and so does a token.
      sessionStorage.token = field.value.trim().replace(/[^!-~]/g, "?");
      field.value = "";
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** Gets `path`, or posts `body` to it. Throws an Error with the API's message and kind. */
export async function call(path, body) {
  for (;;) {
    const token = sessionStorage.token;
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: token ? { authorization: `Bearer ${token}` } : {},
      body: body && JSON.stringify(body),
    }).catch(() => {
      throw new Error("The router does not answer.");
    });
    const answer = await response.json();
    if (response.ok) return answer;
    if (response.status !== 401) throw Object.assign(new Error(answer.error.message), { kind: answer.error.kind });
    if (token === sessionStorage.token) await askForToken();
  }
}

const at = (collection, verb) => `v1/collections/${encodeURIComponent(collection)}/${verb}`;
export const search = (collection, request) => call(at(collection, "search"), request);
export const heatmap = (collection, request) => call(at(collection, "count"), { ...request, format: "geojson" });

const outlines = new Map();

/** Each cell's corners, by name. A cell never changes, so it is fetched once. */
export async function corners(cells) {
  const missing = [...new Set(cells)].filter((cell) => !outlines.has(cell));
  while (missing.length) {
    const answer = await call(`v1/cells?cells=${missing.splice(0, 200).join(",")}`);
    for (const { cell, corners } of answer.cells) outlines.set(cell, corners);
  }
  return outlines;
}

/**
 * Runs `task` again and again, one at a time, while the page is visible, and returns a function
 * that asks for a run now. The task is told how to see that its answer is no longer wanted.
 */
export function repeat(pauseMs, task) {
  let wake = () => {};
  let outdated = false;
  (async () => {
    for (;;) {
      outdated = false;
      const started = performance.now();
      if (!document.hidden) await task(() => outdated);
      // A slow answer earns a longer pause, so that watching never loads a cluster much.
      const pause = Math.max(pauseMs, 3 * (performance.now() - started));
      if (!outdated) await new Promise((resolve) => setTimeout((wake = resolve), Math.min(pause, 10000)));
    }
  })();
  return () => {
    outdated = true;
    wake();
  };
}
