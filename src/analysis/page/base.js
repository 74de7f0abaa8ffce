// The report's data, and its times.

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
