// Text reaches the page only as text nodes: nothing here or elsewhere parses HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));
  return element("table", {},
    element("thead", {}, row("th", headings)),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

// Keeps the choice if it is still offered. With `unset`, that label comes first and has no value.
export function offer(select, names, unset) {
  const chosen = select.value;
  select.replaceChildren(...(unset ? [new Option(unset, "")] : []), ...names.map((name) => new Option(name, name)));
  if (names.includes(chosen)) select.value = chosen;
}

// Shows one button in place of another, and hands it the focus.
export function swap(shown, hidden) {
  const hadFocus = document.activeElement === hidden;
  shown.hidden = false;
  hidden.hidden = true;
  if (hadFocus) shown.focus();
}

export function showError(error) {
  byId("alert").hidden = !error;
  byId("alert-text").textContent = error?.message ?? "";
}

export function announce(text) {
  byId("announcer").textContent = text;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
