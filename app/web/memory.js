// What is loaded on each device.

import { json } from "./api.js";
import { byId, element, table } from "./dom.js";

const REFRESH_MILLISECONDS = 1500;
let timer = 0;
let isWatched = false;
let shown = "";

function size(bytes) {
  const power = Math.min(Math.max(Math.floor(Math.log2(bytes) / 10), 1), 4);
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(amount < 100 ? 1 : 0)} ${"KMGT"[power - 1]}iB`;
}

function deviceCard(device, loaded) {
  const held = loaded.filter((each) => each.device === device.name);
  const shares = held.map(({ bytes }) => {
    const share = element("div");
    share.style.width = `${(100 * bytes) / device.memory_bytes}%`;
    return share;
  });
  return element("article", { className: "device stack" },
    element("div", { className: "row" },
      element("h2", {}, device.description),
      element("p", { className: "note" },
        `${device.name} · ${held.length ? size(device.held_bytes) : "nothing"} loaded of ${size(device.memory_bytes)}`)),
    element("div", { className: "bar" }, ...shares),
    held.length ? table(["Model", "Part", "Memory"], held.map((each) => [each.model ?? each.file, each.role, size(each.bytes)])) : "");
}

function show({ devices, loaded, queue, version }) {
  byId("queue-text").textContent = `pumice ${version} · ${queue.requests} of ${queue.limit} places in the queue are taken`;
  byId("unload").disabled = !loaded.length;
  // Left alone, the text keeps a reader's place and selection.
  const state = JSON.stringify([devices, loaded]);
  if (state === shown) return;
  shown = state;
  byId("devices").replaceChildren(...devices.map((device) => deviceCard(device, loaded)));
}

// A failure ends the refreshing, until the view is next opened.
async function refresh() {
  if (!document.hidden) show(await json("pumice/v1/status"));
  clearTimeout(timer);
  if (isWatched) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

export function watchMemory(isOn) {
  isWatched = isOn;
  clearTimeout(timer);
  if (isOn) refresh();
}

byId("unload").onclick = async () => show(await json("pumice/v1/unload", { method: "POST" }));
