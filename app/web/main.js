import { json, startKeys } from "./api.js";
import { offerLanguageModels, startChat } from "./chat.js";
import { byId, showError } from "./dom.js";
import { startDrawing } from "./draw.js";
import { watchMemory } from "./memory.js";
import { offerImageModels } from "./settings.js";

const links = [...document.querySelectorAll("nav a")];
let firstView = "#draw";

function showView() {
  const shown = links.some((link) => link.hash === location.hash) ? location.hash : firstView;
  for (const link of links) {
    link.ariaCurrent = link.hash === shown ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = link.hash !== shown;
  }
  watchMemory(shown === "#memory");
}

async function loadModels() {
  const { models } = await json("pumice/v1/status");
  models.sort((a, b) => b.default - a.default);
  const named = (kind) => models.filter((model) => model.kind === kind).map((model) => model.id);
  showError(null);
  firstView = named("image").length || !named("language").length ? "#draw" : "#chat";
  showView();
  offerLanguageModels(named("language"));
  await offerImageModels(named("image"));
}

// Whatever fails, in any handler, is shown.
addEventListener("unhandledrejection", (event) => showError(event.reason));
addEventListener("error", showError);
addEventListener("hashchange", showView);
byId("alert-close").onclick = () => showError(null);

startKeys(loadModels);
startDrawing();
startChat();
showView();
loadModels();
