// The dialog in which a mask is painted. A mask is a PNG, coloured where painted and else clear.

import { byId, element } from "./dom.js";

const LONGEST_SIDE = 2048;
const COLOUR = "#ff3d81";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const dialog = byId("mask-dialog");
const tools = dialog.querySelector("form").elements;
const canvas = byId("mask");
const context = canvas.getContext("2d", { willReadFrequently: true });
let at = { x: 0, y: 0 };

const toBlob = (source) => new Promise((resolve) => source.toBlob(resolve));
const brushWidth = () => (tools.brush.value / 100) * Math.max(canvas.width, canvas.height);

function moveBrush(to, paints) {
  if (paints) {
    context.globalCompositeOperation = tools.tool.value === "erase" ? "destination-out" : "source-over";
    Object.assign(context, { strokeStyle: COLOUR, lineWidth: brushWidth(), lineCap: "round" });
    context.beginPath();
    context.moveTo(at.x, at.y);
    context.lineTo(to.x + 0.01, to.y); // a line without length is not drawn
    context.stroke();
  }
  at = to;
  Object.assign(byId("brush-ring").style, {
    left: `${(100 * at.x) / canvas.width}%`,
    top: `${(100 * at.y) / canvas.height}%`,
    width: `${(100 * brushWidth()) / canvas.width}%`,
  });
}

function pointed({ clientX, clientY }) {
  const box = canvas.getBoundingClientRect();
  return { x: ((clientX - box.x) / box.width) * canvas.width, y: ((clientY - box.y) / box.height) * canvas.height };
}

canvas.onpointerdown = (event) => {
  if (!event.isPrimary || event.button !== 0) return;
  canvas.setPointerCapture(event.pointerId);
  at = pointed(event);
  moveBrush(at, true);
};
canvas.onpointermove = (event) => event.isPrimary && moveBrush(pointed(event), canvas.hasPointerCapture(event.pointerId));
canvas.onkeydown = (event) => {
  const [right, down] = ARROWS[event.key] ?? [0, 0];
  if (!right && !down && event.key !== " ") return;
  event.preventDefault();
  const step = (from, way, most) => Math.min(Math.max(from + (way * brushWidth()) / 2, 0), most);
  moveBrush({ x: step(at.x, right, canvas.width), y: step(at.y, down, canvas.height) }, event.key === " ");
};
byId("mask-clear").onclick = () => context.clearRect(0, 0, canvas.width, canvas.height);

// Resolves to the new mask, or null if nothing is painted.
export async function paintMask(picture, mask) {
  const image = byId("mask-picture");
  image.src = URL.createObjectURL(picture);
  await image.decode();
  const scale = Math.min(LONGEST_SIDE / Math.max(image.naturalWidth, image.naturalHeight), 1);
  canvas.width = Math.ceil(image.naturalWidth * scale);
  canvas.height = Math.ceil(image.naturalHeight * scale);
  if (mask) context.drawImage(await createImageBitmap(mask), 0, 0);
  byId("easel").style.setProperty("--ratio", canvas.width / canvas.height);
  moveBrush({ x: canvas.width / 2, y: canvas.height / 2 }, false);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  URL.revokeObjectURL(image.src);
  return context.getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean) ? toBlob(canvas) : null;
}

// As the server takes it.
export async function whiteOnBlack(mask) {
  const painted = await createImageBitmap(mask);
  const { width, height } = painted;
  const sheet = element("canvas", { width, height }).getContext("2d");
  sheet.drawImage(painted, 0, 0);
  for (const [globalCompositeOperation, fillStyle] of [["source-in", "#fff"], ["destination-over", "#000"]]) {
    Object.assign(sheet, { globalCompositeOperation, fillStyle }).fillRect(0, 0, width, height);
  }
  return toBlob(sheet.canvas);
}
