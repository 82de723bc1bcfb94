// Finished pictures, kept in this browser with all that is needed to draw them again.

import { announce, byId, element } from "./dom.js";
import { addInputs, setInputs } from "./inputs.js";
import { writeSettings } from "./settings.js";

const STORE = "pictures";
const tiles = new Map(); // an entry's button and URL, oldest first
let selected = null;
let isCovered = false; // by a drawing in progress

const settled = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

let opening = null;

async function inStore(mode, act) {
  try {
    opening ??= settled(Object.assign(indexedDB.open("pumice"), {
      onupgradeneeded: ({ target }) => target.result.createObjectStore(STORE, { keyPath: "id", autoIncrement: true }),
    }));
    const transaction = (await opening).transaction(STORE, mode);
    const request = act(transaction.objectStore(STORE));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return request.result;
  } catch (error) {
    throw new Error(`This browser cannot keep the gallery, so save what you want to keep. ${error.message}`);
  }
}

// Without a URL the stage is empty.
export function putOnStage(url, description) {
  const picture = byId("picture");
  picture.hidden = !url;
  if (url) Object.assign(picture, { src: url, alt: description });
}

function fileName({ prompt, seed }) {
  const words = prompt.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  return `${[...words.slice(0, 6), seed].join("-")}.png`;
}

function show() {
  for (const [entry, { button }] of tiles) button.ariaCurrent = entry === selected && !isCovered ? "true" : null;
  byId("shown").hidden = isCovered || !selected;
  byId("stage-empty").hidden = isCovered || Boolean(selected);
  if (isCovered) return;
  const url = tiles.get(selected)?.url;
  putOnStage(url, selected?.settings.prompt);
  if (!selected) return;
  const { prompt, model, seed } = selected.settings;
  Object.assign(byId("shown-prompt"), { textContent: prompt, title: prompt });
  byId("shown-facts").textContent = [model, selected.size, `seed ${seed}`, `${selected.seconds.toFixed(1)} s`].join(" · ");
  Object.assign(byId("download"), { href: url, download: fileName(selected.settings) });
}

export function coverGallery(isOn) {
  isCovered = byId("gallery").inert = isOn;
  show();
}

function addTile(entry) {
  const url = URL.createObjectURL(entry.blob);
  const onclick = () => {
    selected = entry;
    show();
  };
  const image = element("img", { loading: "lazy", src: url, alt: entry.settings.prompt || "A picture without a prompt" });
  const button = element("button", { type: "button", onclick }, image);
  byId("gallery").prepend(element("li", {}, button));
  tiles.set(entry, { button, url });
  selected = entry;
}

// An entry has a blob, its settings and inputs, and the seconds that it took.
export async function addToGallery(entries) {
  for (const entry of entries) {
    const bitmap = await createImageBitmap(entry.blob);
    entry.size = `${bitmap.width}×${bitmap.height}`;
    bitmap.close();
    addTile(entry);
  }
  byId("gallery").scrollLeft = 0;
  for (const entry of entries) entry.id = await inStore("readwrite", (store) => store.add(entry));
}

async function deleteSelected() {
  const entry = selected;
  if (!confirm("Delete this picture from the gallery?")) return;
  const place = [...tiles.keys()].indexOf(entry);
  const { button, url } = tiles.get(entry);
  button.parentElement.remove();
  URL.revokeObjectURL(url);
  tiles.delete(entry);
  selected = [...tiles.keys()][Math.max(place - 1, 0)] ?? null;
  show();
  if (entry.id) await inStore("readwrite", (store) => store.delete(entry.id));
}

export async function startGallery() {
  const picture = byId("picture");
  picture.onload = () => picture.style.setProperty("--ratio", picture.naturalWidth / picture.naturalHeight);
  byId("restore").onclick = async () => {
    const { settings, inputs } = selected;
    await writeSettings(settings).finally(() => setInputs(inputs));
    announce("The picture's settings are restored.");
  };
  byId("reuse").onclick = () => addInputs([selected.blob], true);
  byId("delete").onclick = deleteSelected;
  (await inStore("readonly", (store) => store.getAll())).forEach(addTile);
  show();
}
