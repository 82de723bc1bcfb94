// One drawing, from the form to the gallery.

import { errorOf, json, request, Unreachable } from "./api.js";
import { announce, byId, pause, showError, swap } from "./dom.js";
import { addToGallery, coverGallery, putOnStage, startGallery } from "./gallery.js";
import { inputFields, startInputs, usedInputs } from "./inputs.js";
import { readSettings, settingFields, startSettings } from "./settings.js";

const POLL_MILLISECONDS = 150;
const MOST_LOST_POLLS = 8; // a phone that wakes takes a moment to find the network
const STAGES = {
  encoding: "Reading the prompt",
  encoding_pictures: "Reading the pictures",
  decoding: "Finishing",
};
const form = byId("draw-form");
let running = null;

function progressText({ queue_position: place, progress }, count) {
  if (!progress) return place ? `Number ${place} in the queue` : "Starting";
  const { stage, picture, step, steps, seconds_left: left } = progress;
  const parts = [count > 1 && `Picture ${picture + 1} of ${count}`, STAGES[stage] ?? `Step ${step} of ${steps}`];
  if (stage === "sampling" && left >= 1) parts.push(left < 100 ? `${Math.round(left)} s left` : `${Math.round(left / 60)} min left`);
  return parts.filter(Boolean).join(" · ");
}

function showProgress(job, count) {
  const { fraction, preview } = job.progress ?? {};
  byId("progress").value = fraction ?? 0;
  byId("progress-text").textContent = running.isCancelled ? "Cancelling" : progressText(job, count);
  if (preview) putOnStage(`data:image/png;base64,${preview}`, "Preview");
}

// Returns the job as it has ended.
async function follow(path, count) {
  for (let lost = 0; ;) {
    try {
      const job = await (running.isCancelled ? json(`${path}/cancel`, { method: "POST" }) : json(path));
      if (job.status !== "queued" && job.status !== "generating") return job;
      showProgress(job, count);
      lost = 0;
    } catch (error) {
      if (!(error instanceof Unreachable) || ++lost > MOST_LOST_POLLS) throw error;
    }
    await pause(lost ? 1000 : POLL_MILLISECONDS);
  }
}

function showWorking(isOn) {
  byId("working").hidden = !isOn;
  if (isOn) swap(byId("cancel"), byId("draw-start"));
  else swap(byId("draw-start"), byId("cancel"));
  coverGallery(isOn);
}

const pngOf = (base64) => new Blob([Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))], { type: "image/png" });

async function draw() {
  const settings = readSettings();
  const inputs = usedInputs();
  const began = performance.now();
  running = { isCancelled: false };
  try {
    showError(null);
    showProgress({});
    showWorking(true);
    byId("caption").scrollIntoView({ block: "nearest" });
    const body = { ...settingFields(settings), ...(await inputFields(inputs, settings)), output_format: "png", preview: true };
    running.path = `sdcpp/v1/jobs/${(await json("sdcpp/v1/img_gen", { body })).id}`;
    const { status, error, result } = await follow(running.path, body.batch_count);
    if (status === "failed") throw errorOf(error);
    announce(status === "cancelled" ? "Cancelled." : "The picture is ready.");
    await addToGallery((result?.images ?? []).map(({ b64_json: picture, seed }) => ({
      blob: pngOf(picture),
      settings: { ...settings, seed, count: "" },
      inputs,
      seconds: (performance.now() - began) / 1000 / body.batch_count,
    })));
  } finally {
    running = null;
    showWorking(false);
  }
}

export function startDrawing() {
  startSettings();
  startInputs();
  startGallery();
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!running && !byId("draw-start").disabled) draw();
  };
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  byId("cancel").onclick = () => (running.isCancelled = true);
  // Nobody would fetch the picture.
  addEventListener("pagehide", () => running?.path && request(`${running.path}/cancel`, { method: "POST", keepalive: true }));
}
