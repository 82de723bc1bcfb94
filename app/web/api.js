// Requests to the server, with its key.

import { byId } from "./dom.js";

const KEY = "pumice.key";
const dialog = byId("key-dialog");
const form = byId("key-form");
let asking = null;

export class Unreachable extends Error {
  message = "The server cannot be reached. Is pumice serve still running?";
}

const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

// Resolves to whether a key was given. Requests that are refused together share one question.
function askForKey(problem) {
  asking ??= new Promise((resolve) => {
    byId("key-open").hidden = false;
    byId("key-problem").textContent = problem;
    byId("key-forget").hidden = !storedKey();
    form.elements.key.value = dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      resolve(dialog.returnValue === "given");
    };
    dialog.showModal();
  });
  return asking;
}

export function startKeys(onChange) {
  byId("key-open").hidden = !storedKey();
  byId("key-open").onclick = async () => (await askForKey("")) && onChange();
  byId("key-forget").onclick = () => {
    forgetKey();
    dialog.close();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    forgetKey();
    const { key, remember } = form.elements;
    (remember.checked ? localStorage : sessionStorage).setItem(KEY, key.value.trim());
    dialog.close("given");
  };
}

// A sentence, from an error in any of the server's shapes.
export function errorOf(error) {
  const message = error.message ?? String(error);
  return new Error(message.charAt(0).toUpperCase() + message.slice(1));
}

const lost = (error) => Promise.reject(error.name === "AbortError" ? error : new Unreachable());

// Paths are relative, so that the page works below a proxy's prefix.
export async function request(path, { body, ...options } = {}) {
  for (;;) {
    const key = storedKey();
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    const sent = body && { method: "POST", body: JSON.stringify(body) };
    if (body) headers["Content-Type"] = "application/json";
    const response = await fetch(path, { headers, cache: "no-store", ...sent, ...options }).catch(lost);
    if (response.ok) return response;
    if (response.status === 401 && (await askForKey(key ? "That key is wrong." : ""))) continue;
    const answer = await response.json().catch(() => null);
    throw errorOf(answer?.error ?? `the server answered ${response.status} ${response.statusText}`);
  }
}

export const json = async (path, options) => (await request(path, options)).json().catch(lost);

// Yields the data of each server-sent event, up to OpenAI's closing one.
export async function* events(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read().catch(lost);
    if (done) throw new Error("The connection ended before the reply did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}
