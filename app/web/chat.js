// The chat. Its messages are kept in the tab, and all are sent with each turn.

import { errorOf, events } from "./api.js";
import { announce, byId, element, offer, swap } from "./dom.js";
import { markdown } from "./markdown.js";

const STORED = "pumice.chat";
const form = byId("chat-form");
const fields = form.elements;
const transcript = byId("transcript");
let messages = JSON.parse(sessionStorage.getItem(STORED) ?? "[]");
let replying = null; // its AbortController

export function offerLanguageModels(names) {
  offer(fields.model, names);
  byId("send").disabled = fields.message.disabled = fields.model.hidden = !names.length;
  if (!names.length) byId("chat-empty").textContent = "This server has no language model. Give it one with -m.";
}

function footer(message) {
  const button = (label, onclick) => element("button", { type: "button", className: "quiet", onclick }, label);
  const again = () => {
    messages.pop();
    return reply();
  };
  // Only a secure origin has a clipboard.
  const canCopy = navigator.clipboard && message.content;
  return element("footer", { className: "row" },
    canCopy ? button("Copy", () => navigator.clipboard.writeText(message.content)) : "",
    message === messages.at(-1) && !replying ? button("Again", again) : "",
    element("p", { className: "note" }, message.note ?? ""));
}

// Returns the element, and a function that brings it up to date.
function replyView(message) {
  const thoughts = element("p", { dir: "auto" });
  const reasoning = element("details", { className: "reasoning" }, element("summary", {}, "Reasoning"), thoughts);
  const answer = element("div", { className: "answer" });
  const view = element("article", { className: "message assistant", ariaLabel: "Reply" }, reasoning, answer);
  let wasThinking = false;
  const update = () => {
    const isThinking = !message.content;
    if (isThinking !== wasThinking) reasoning.open = wasThinking = isThinking;
    reasoning.hidden = !message.reasoning;
    thoughts.textContent = message.reasoning;
    // Blocks that are finished stay in place, so that they can be selected meanwhile.
    const made = markdown(message.content);
    let same = 0;
    while (made[same]?.isEqualNode(answer.children[same] ?? null)) same++;
    while (answer.children[same]) answer.lastChild.remove();
    answer.append(...made.slice(same));
  };
  update();
  return { view, update };
}

function finishedView(message) {
  if (message.role === "user") {
    return element("article", { className: "message user", ariaLabel: "You", dir: "auto" }, message.content);
  }
  const { view } = replyView(message);
  view.append(element("p", { className: "problem" }, message.problem ?? ""), footer(message));
  return view;
}

function followingTheEnd(change) {
  const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
  change();
  if (wasAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

function showMessages() {
  byId("messages").replaceChildren(...messages.map(finishedView));
  sessionStorage.setItem(STORED, JSON.stringify(messages));
}

function requestBody() {
  const { model, system, temperature, thinking } = fields;
  const turns = messages.map(({ role, content }) => ({ role, content }));
  return {
    model: model.value,
    messages: system.value ? [{ role: "system", content: system.value }, ...turns] : turns,
    stream: true,
    temperature: temperature.value ? temperature.valueAsNumber : undefined,
    chat_template_kwargs: thinking.value ? { enable_thinking: thinking.value === "on" } : undefined,
  };
}

function takeChunk(message, { error, choices, timings }) {
  if (error) throw errorOf(error);
  const { delta, finish_reason: end } = choices[0] ?? {};
  message.reasoning += delta?.reasoning_content ?? "";
  message.content += delta?.content ?? "";
  if (end === "length") message.problem = "The reply was cut off at the limit of tokens or context.";
  if (timings) message.note = `${timings.predicted_n} tokens · ${timings.predicted_per_second.toFixed(1)} a second`;
}

async function reply() {
  const message = { role: "assistant", content: "", reasoning: "" };
  const { view, update } = replyView(message);
  const { signal } = (replying = new AbortController());
  const chat = messages;
  let frame = 0;
  swap(byId("stop"), byId("send"));
  view.classList.add("waiting");
  try {
    showMessages();
    byId("messages").append(view);
    transcript.scrollTop = transcript.scrollHeight;
    for await (const chunk of events("v1/chat/completions", { body: requestBody(), signal })) {
      takeChunk(message, chunk);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => followingTheEnd(update));
    }
  } catch (error) {
    if (signal.aborted) message.note = "Stopped";
    else message.problem = error.message;
  }
  replying = null;
  swap(byId("send"), byId("stop"));
  if (chat !== messages) return;
  messages.push(message);
  announce(message.problem ?? message.content);
  followingTheEnd(showMessages);
}

export function startChat() {
  showMessages();
  form.onsubmit = (event) => {
    event.preventDefault();
    if (replying || !fields.message.value.trim()) return;
    messages.push({ role: "user", content: fields.message.value });
    fields.message.value = "";
    reply();
  };
  // On a phone Enter is the only way to a new line.
  fields.message.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const showSettings = (isShown) => {
    byId("chat-settings").hidden = !isShown;
    byId("chat-more").ariaExpanded = isShown;
  };
  byId("chat-more").onclick = () => showSettings(byId("chat-settings").hidden);
  fields.temperature.oninvalid = () => showSettings(true);
  byId("stop").onclick = () => replying?.abort();
  byId("new-chat").onclick = () => {
    replying?.abort();
    messages = [];
    showMessages();
    fields.message.focus();
  };
}
