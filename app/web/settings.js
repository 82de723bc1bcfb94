// The form of a drawing. Settings are its texts by their names; an empty one is the model's own.

import { json } from "./api.js";
import { byId, offer } from "./dom.js";

const NAMES = ["prompt", "negative", "model", "width", "height", "steps", "seed", "cfg", "count",
  "sampler", "scheduler", "mode", "strength"];
const MULTIPLE = 16;
const MOST_PIXELS_FROM_INPUT = 1280 * 1280;
const shapes = [...byId("shapes").children];
export const fields = byId("draw-form").elements;

const sideOf = (field) => Number(field.value || field.placeholder || 512);

function markShape() {
  const ratio = sideOf(fields.width) / sideOf(fields.height);
  for (const shape of shapes) shape.ariaPressed = Math.abs(Math.log(ratio / shape.dataset.ratio)) < 0.11;
}

function setSize(width, height) {
  const rounded = (side) => Math.max(Math.round(side / MULTIPLE), 1) * MULTIPLE;
  fields.width.value = rounded(width);
  fields.height.value = rounded(height);
  markShape();
}

// About as many pixels as before, in other proportions.
function setShape(ratio) {
  const side = Math.sqrt(sideOf(fields.width) * sideOf(fields.height));
  const coarse = 2 ** Math.floor(Math.log2(side) - 2); // so that going to and fro does not drift
  const steady = Math.round(side / coarse) * coarse;
  setSize(steady * Math.sqrt(ratio), steady / Math.sqrt(ratio));
}

// A picture keeps its size, unless it is a camera's, which is more than a model draws well.
export function takeShape(width, height) {
  const scale = Math.min(Math.sqrt(MOST_PIXELS_FROM_INPUT / (width * height)), 1);
  setSize(width * scale, height * scale);
}

async function showModel() {
  const model = fields.model.value;
  const about = await json(`sdcpp/v1/capabilities?model=${encodeURIComponent(model)}`);
  if (model !== fields.model.value) return;
  const { width, height, sample_params: usual } = about.defaults;
  const hints = { width, height, steps: usual.sample_steps, cfg: Number(usual.guidance.txt_cfg.toFixed(2)) };
  for (const [name, hint] of Object.entries(hints)) fields[name].placeholder = hint;
  fields.width.max = about.limits.max_width;
  fields.height.max = about.limits.max_height;
  fields.count.max = about.limits.max_batch_count;
  offer(fields.sampler, about.samplers, "default");
  offer(fields.scheduler, about.schedulers, "default");
  markShape();
  const [edit, redraw] = fields.mode;
  edit.disabled = edit.parentElement.hidden = !about.features.ref_images;
  if (edit.disabled && edit.checked) {
    redraw.checked = true;
    redraw.dispatchEvent(new Event("change"));
  }
}

export async function offerImageModels(names) {
  offer(fields.model, names);
  byId("draw-start").disabled = !names.length;
  if (names.length) await showModel();
  else byId("stage-empty").textContent = "This server has no image model. Give it one with -m.";
}

export function readSettings() {
  const settings = Object.fromEntries(NAMES.map((name) => [name, fields[name].value]));
  const isRandom = !(fields.seed.valueAsNumber >= 0);
  return { ...settings, seed: isRandom ? Math.floor(Math.random() * 2 ** 31) : fields.seed.valueAsNumber };
}

export async function writeSettings({ model, ...others }) {
  const isServed = [...fields.model.options].some((option) => option.value === model);
  if (isServed) {
    fields.model.value = model;
    await showModel();
  }
  for (const [name, value] of Object.entries(others)) fields[name].value = value;
  markShape();
  if (!isServed) throw new Error(`That picture's model, ${model}, is not on this server. Its other settings are restored.`);
}

// The fields of a request.
export function settingFields(settings) {
  const number = (name) => (settings[name] === "" ? undefined : Number(settings[name]));
  return {
    model: settings.model,
    prompt: settings.prompt,
    negative_prompt: settings.negative || undefined,
    width: number("width"),
    height: number("height"),
    seed: settings.seed,
    batch_count: number("count") ?? 1,
    sample_params: {
      sample_steps: number("steps"),
      sample_method: settings.sampler || undefined,
      scheduler: settings.scheduler || undefined,
      guidance: { txt_cfg: number("cfg") },
    },
  };
}

export function startSettings() {
  fields.model.onchange = showModel;
  fields.width.oninput = fields.height.oninput = markShape;
  for (const shape of shapes) shape.onclick = () => setShape(Number(shape.dataset.ratio));
  // A browser cannot point at a wrong field that is folded away.
  byId("draw-form").addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
}
