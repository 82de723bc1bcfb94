// The pictures that a drawing starts from.

import { byId, element, showError } from "./dom.js";
import { paintMask, whiteOnBlack } from "./mask.js";
import { fields, takeShape } from "./settings.js";

const MOST_PICTURES = 10;
const MOST_BYTES = 40 << 20; // in base64 they must fit the server's 64 MiB
const HELP = {
  edit: "The prompt says what to change. You may add more pictures.",
  redraw: "The prompt describes the whole picture. More strength keeps less of it.",
  mask: "What you paint is drawn anew, and the rest is kept exactly.",
};
let pictures = [];
let mask = null;

function thumbnail(blob, properties) {
  const image = element("img", { src: URL.createObjectURL(blob), ...properties });
  image.onload = () => URL.revokeObjectURL(image.src);
  return image;
}

function item(picture, i) {
  const mode = fields.mode.value;
  const onclick = () => {
    setInputs({ pictures: pictures.toSpliced(i, 1), mask: i ? mask : null });
    byId("choose").focus();
  };
  return element("li", { className: i && mode !== "edit" ? "unused" : "" },
    thumbnail(picture, { alt: `Input picture ${i + 1}` }),
    !i && mask && mode === "mask" ? thumbnail(mask, { alt: "Its mask", className: "overlay" }) : "",
    element("button", { type: "button", ariaLabel: `Remove input picture ${i + 1}`, onclick }, "×"));
}

function show() {
  const mode = fields.mode.value;
  byId("inputs").replaceChildren(...pictures.map(item));
  byId("editing").hidden = !pictures.length;
  byId("mode-help").textContent = HELP[mode];
  byId("mask-open").hidden = mode !== "mask";
  byId("strength-field").hidden = mode === "edit";
  showStrength();
}

function showStrength() {
  byId("strength-value").textContent = fields.strength.valueAsNumber.toFixed(2);
}

export function setInputs(inputs) {
  ({ pictures, mask } = inputs);
  show();
}

// Those that the mode uses.
export function usedInputs() {
  const mode = fields.mode.value;
  if (pictures.length && mode === "mask" && !mask) throw new Error("Paint the mask first, or choose Draw over.");
  return { pictures: mode === "edit" ? pictures : pictures.slice(0, 1), mask: mode === "mask" ? mask : null };
}

async function sizeOf(file) {
  const isKnown = ["image/png", "image/jpeg", "image/webp"].includes(file.type);
  const bitmap = isKnown && (await createImageBitmap(file).catch(() => null));
  if (!bitmap) throw new Error(`${file.name} cannot be read as a PNG, JPEG or WebP picture.`);
  const { width, height } = bitmap;
  bitmap.close();
  return { width, height };
}

// Only an edit takes several pictures.
export async function addInputs(files, replaces = fields.mode.value !== "edit") {
  const all = replaces ? files : [...pictures, ...files];
  if (all.length > MOST_PICTURES) throw new Error(`An edit takes at most ${MOST_PICTURES} pictures.`);
  if (all.reduce((sum, file) => sum + file.size, 0) > MOST_BYTES) {
    throw new Error(`Input pictures may have ${MOST_BYTES >> 20} MiB in all.`);
  }
  const [size] = await Promise.all(files.map(sizeOf));
  const isFirstNew = all[0] !== pictures[0];
  if (isFirstNew) takeShape(size.width, size.height);
  showError(null);
  setInputs({ pictures: all, mask: isFirstNew ? null : mask });
  byId("editing").scrollIntoView({ block: "nearest" });
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

// The fields of a request.
export async function inputFields(inputs, { mode, strength }) {
  const urls = await Promise.all(inputs.pictures.map(dataUrl));
  if (!urls.length) return {};
  if (mode === "edit") return { ref_images: urls };
  const painted = inputs.mask ? await dataUrl(await whiteOnBlack(inputs.mask)) : undefined;
  return { init_image: urls[0], mask_image: painted, strength: Number(strength) };
}

async function openMask() {
  setInputs({ pictures, mask: await paintMask(pictures[0], mask) });
}

function takeFiles(event, { files }) {
  if (!files.length || byId("mask-dialog").open) return;
  event.preventDefault();
  location.hash = "#draw";
  addInputs([...files]);
}

export function startInputs() {
  const chooser = byId("chooser");
  const markDragging = (isOver) => document.body.classList.toggle("dragging", isOver);
  byId("choose").onclick = () => chooser.click();
  chooser.onchange = (event) => {
    takeFiles(event, chooser);
    chooser.value = "";
  };
  // Text that is copied from a document often brings a picture of itself.
  byId("draw-view").onpaste = (event) => {
    if (!event.clipboardData.types.includes("text/plain")) takeFiles(event, event.clipboardData);
  };
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    markDragging(true);
  });
  addEventListener("dragleave", () => markDragging(false));
  addEventListener("drop", (event) => {
    markDragging(false);
    takeFiles(event, event.dataTransfer);
  });
  for (const choice of fields.mode) choice.onchange = show;
  fields.strength.oninput = showStrength;
  byId("mask-open").onclick = openMask;
}
