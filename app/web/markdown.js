// The Markdown that models write, as elements. HTML, links and images stay text, so a reply can
// neither act nor make the browser fetch anything.

import { element, table } from "./dom.js";

const SPAN = /(`[^`\n]+`|\*\*[^\s*][^\n]{0,500}?\*\*|(?<![\w*])\*[^\s*][^*\n]{0,500}(?<!\s)\*(?!\w))/;
const FENCE = /^(\s*)(`{3,})[^`]*$/;
const HEADING = /^#{1,6} +/;
const BULLET = /^[-*+] +/;
const NUMBER = /^(\d{1,9})[.)] +/;
const TABLE_ROW = /^\|.*\|\s*$/;
const TABLE_RULE = /^\|[-:| ]+\|\s*$/;

function spans(text) {
  return text.split(SPAN).map((part, i) => {
    if (i % 2 === 0) return part;
    if (part.startsWith("`")) return element("code", {}, part.slice(1, -1));
    if (part.startsWith("**")) return element("strong", {}, ...spans(part.slice(2, -2)));
    return element("em", {}, part.slice(1, -1));
  });
}

function takeWhile(lines, belongs) {
  const end = lines.findIndex((line) => !belongs(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

// While a reply streams, its last fence may still be open.
function code(lines) {
  const [, indent, fence] = lines.shift().match(FENCE);
  const inside = takeWhile(lines, (line) => !line.trim().startsWith(fence));
  lines.shift();
  const text = inside.map((line) => (line.startsWith(indent) ? line.slice(indent.length) : line)).join("\n");
  return element("pre", { tabIndex: 0 }, element("code", {}, text));
}

function list(lines, tag, marker) {
  const made = element(tag, tag === "ol" ? { start: lines[0].match(NUMBER)[1] } : {});
  while (marker.test(lines[0] ?? "")) {
    const first = lines.shift().replace(marker, "");
    const below = takeWhile(lines, (line) => /^\s+\S/.test(line));
    const indent = below[0]?.search(/\S/);
    const inner = below.map((line) => line.slice(Math.min(indent, line.search(/\S/))));
    made.append(element("li", {}, ...spans(first), ...blocks(inner)));
  }
  return made;
}

function grid(lines) {
  const cells = (line) => line.trim().slice(1, -1).split("|").map((cell) => spans(cell.trim()));
  const [headings, , ...rows] = takeWhile(lines, (line) => TABLE_ROW.test(line));
  return table(cells(headings), rows.map(cells));
}

function block(lines) {
  const [line, next = ""] = lines;
  if (FENCE.test(line)) return code(lines);
  if (HEADING.test(line)) return element("h2", {}, ...spans(lines.shift().replace(HEADING, "")));
  if (BULLET.test(line)) return list(lines, "ul", BULLET);
  if (NUMBER.test(line)) return list(lines, "ol", NUMBER);
  if (TABLE_ROW.test(line) && TABLE_RULE.test(next)) return grid(lines);
  const starts = [FENCE, HEADING, BULLET, NUMBER, TABLE_ROW];
  const text = [lines.shift(), ...takeWhile(lines, (each) => each.trim() && !starts.some((start) => start.test(each)))];
  return element("p", { dir: "auto" }, ...spans(text.join("\n")));
}

function blocks(lines) {
  const made = [];
  while (lines.length) {
    if (lines[0].trim()) made.push(block(lines));
    else lines.shift();
  }
  return made;
}

export const markdown = (text) => blocks(text.split(/\r?\n/));
