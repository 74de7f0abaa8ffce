// Units and elements, for any page. Whatever comes from a trace enters it as a text node.
"use strict";

const sum = values => values.reduce((a, b) => a + b, 0);
const largest = values => values.reduce((a, b) => Math.max(a, b), 0);
const cut = (text, length) => text.length > length ? text.slice(0, length - 1) + "…" : text;

function scaled(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit < units.length - 1; unit++)
    value /= base;
  return `${Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)} ${units[unit]}`;
}

const count = value => value.toLocaleString("en-US");
const bytes = value => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const rate = value => bytes(value) + "/s";
const duration = ns => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const percent = (part, whole) => `${whole ? +(100 * part / whole).toFixed(1) : 0}%`;
const share = value => percent(value, 1);
const rounded = value => scaled(value, 1000, ["", "k", "M", "G"]).replace(" ", "");
const perSecond = value => `${value >= 100 ? count(Math.round(value)) : +value.toPrecision(2)}/s`;
const plural = (number, one, many = one + "s") => `${count(number)} ${number === 1 ? one : many}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes))
    node.setAttribute(name, value);
  for (const child of children.flat(Infinity))
    if (child)
      node.append(child);
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = text => html("p", {class: "note"}, text);
const key = (tone, text) => html("span", {class: `key ${tone}`}, text);
const legend = (...keys) => html("div", {class: "legend"}, keys);

function section(id, title, remark, controls, ...body) {
  const head = html("div", {class: "head"}, html("h2", {}, title), note(remark), controls);
  return html("section", {id}, head, body);
}

function button(text, pressed, attributes = {}) {
  const node = html("button", {class: "control", type: "button", ...attributes}, text);
  node.onclick = pressed;
  return node;
}

const ruler = document.createElement("canvas").getContext("2d");

// Where --room is too little, a path loses the end of its directory. All its text is still there.
function pathNode(path, font = "13px") {
  const at = path.lastIndexOf("/", path.length - 2);
  if (at <= 0)
    return path;
  ruler.font = `${font} system-ui, sans-serif`;
  const node = html("span", {class: "elided", title: path},
    html("span", {}, path.slice(0, at)), html("span", {}, path.slice(at)));
  node.style.setProperty("--name", `${Math.ceil(ruler.measureText(path.slice(at)).width) + 4}px`);
  return node;
}

function choice(label, names, changed) {
  const options = names.map(name => html("option", {}, name));
  const select = html("select", {"aria-label": label}, options);
  select.onchange = () => changed(select.selectedIndex);
  return select;
}
