// The data, units and elements. Whatever comes from a trace enters the page as a text node.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const report = data.report;

const list = key => report[key] ?? [];
const totals = {
  ...report.totals,
  timeouts: report.timeout_count ?? report.totals.timeouts,
  blocked: report.blocked_count ?? report.totals.blocked,
  spans: report.span_name_count,
  incidents: report.incident_count,
  unfinished: report.unfinished_count ?? report.totals.unfinished,
};
const total = key => totals[key] ?? 0;
const RANKED = {
  time: "that took the most time", bytes: "that moved the most bytes",
  requests: "that had the most requests",
};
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

// Times count from the start of the traces, as --from and --to do.
const since = us => us - report.origin_us;
const FIRST_US = since(data.axis.start_us);
const LAST_US = FIRST_US + data.axis.length_us;

const digitsFor = stepUs => Math.min(Math.max(Math.ceil(6 - Math.log10(stepUs) - 1e-9), 0), 6);

// With enough digits to tell moments that are STEP apart.
const moment = (us, stepUs = data.axis.length_us / data.axis.columns) =>
  `${(us / 1e6).toFixed(digitsFor(stepUs))} s`;

// The time of day is that of the host that hung, or else the first, wherever the page is opened.
const zone = (() => {
  const hung = list("traces").find(trace => trace.host === list("incidents")[0]?.first.host);
  const {utc_offset_s: given, time_zone: name} = hung ?? list("traces")[0] ?? {};
  const aheadS = Math.abs(given) < 86400 ? Math.round(given) : 0;
  const offset = (aheadS < 0 ? "UTC-" : "UTC+") + new Date(Math.abs(aheadS) * 1000).toJSON().slice(11, 16);
  const isNamed = /^[A-Za-z]{1,8}$/.test(name ?? "") && name !== "UTC";
  return {aheadUs: aheadS * 1e6, name: isNamed ? name : aheadS ? offset : "UTC",
    inFull: isNamed ? `${name} (${offset})` : aheadS ? offset : "UTC"};
})();

// "2026-03-01 14:05:09.250000", or nothing for the time of a damaged trace.
function date(us) {
  const local = Math.round(report.origin_us + us + zone.aheadUs);
  const [, day, time] = new Date(Math.floor(local / 1000)).toJSON()?.match(/(.*)T(.{8})/) ?? [];
  return day ? `${day} ${time}.${`${local % 1e6}`.padStart(6, "0")}` : "";
}

const timeOfDay = (us, stepUs) => date(us).slice(11, 20 + digitsFor(stepUs)).replace(/\.$/, "");

// Calls EACH(value, start, length) for the runs of a string that runs_add() made.
function unpack(text, each) {
  const numbers = text.split(",").map(Number);
  for (let i = 0, start = 0; i < numbers.length; i++) {
    const value = numbers[i], length = numbers[i + 1] < 0 ? 1 - numbers[++i] : 1;
    each(value, start, length);
    start += length;
  }
}

function series(text) {
  const values = [];
  unpack(text, (value, _, length) => {
    while (length--)
      values.push(value);
  });
  return values;
}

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

const isSpan = record => record.op === "span";

function describe(request) {
  const details = ["offset", "size", "rank", "pid", "host", "flow"]
    .filter(name => name in request).map(name => `${name} ${request[name]}`);
  return [`${request.op} ${request.path ?? request.name ?? ""}`.trim(), ...details].join(", ");
}

function describeBlocked(thread) {
  const call = [thread.syscall ?? "a wait", thread.path, thread.wchan && `in ${thread.wchan}`];
  const details = ["rank", "pid", "tid", "host"]
    .filter(name => name in thread).map(name => `${name} ${thread[name]}`);
  return [call.filter(Boolean).join(" "), thread.blocked_by && `behind flow ${thread.blocked_by}`,
    ...details].filter(Boolean).join(", ");
}
