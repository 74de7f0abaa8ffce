// The top of the page: what went wrong, what was found, and the totals.

const LINES_SHOWN = 3;

function alertBox(tone, title, lines = [], all = lines.length, advice = "") {
  const items = some => html("ul", {}, some.map(line => html("li", {}, line)));
  const shown = all > LINES_SHOWN + 1 ? LINES_SHOWN : all;
  const more = all > shown && html("details", {},
    html("summary", {}, `${count(all - shown)} more`), items(lines.slice(shown)),
    all > lines.length && note(`${count(all - lines.length)} of them are not listed here.`));
  return html("div", {class: `alert ${tone}`}, html("h2", {}, title),
    items(lines.slice(0, shown)), more, advice && note(advice));
}

function hangLine(request) {
  return describe(request) +
    (request.within ? `, in ${placeOf(request.within)}` : "") +
    (request.age_ns ? `, after ${duration(request.age_ns)}` : "") +
    (request.wchan ? ` in ${request.wchan}` : "") +
    ("late_ret" in request ? `; returned ${request.late_ret} after ${duration(request.late_dur_ns)}` : "");
}

function blockedLine(thread) {
  return `${describeBlocked(thread)}: still waiting after ${duration(thread.age_ns ?? 0)}` +
    (thread.action ? ", past its deadline" : "");
}

function errorLine({op, error, count: number, path}) {
  return `${op}: ${error}, ${plural(number, "time")}` + (path ? `, such as on ${path}` : "");
}

function findingBox({kind, text, advice}) {
  const title = kind.replaceAll("_", " ").replace(/\bio\b/, "I/O");
  return alertBox("warn", title[0].toUpperCase() + title.slice(1), [text], 1, advice);
}

// Those that timed out are listed just above it.
function unfinishedBox() {
  const title = `${plural(total("unfinished"), "request")} never finished`;
  if (list("unfinished").length === total("unfinished") &&
      list("unfinished").every(request => request.type === "timeout"))
    return alertBox("bad", title, ["Each timed out, and was still waiting when the trace ended."]);
  return alertBox("bad", title, list("unfinished").map(hangLine), total("unfinished"));
}

function summarySection() {
  const listed = (name, tone, title, line) =>
    total(name) && alertBox(tone, title, list(name).map(line), total(name));
  const requests = number => plural(number, "request");
  const failed = sum(list("errors").map(error => error.count));
  const timeouts = total("timeouts") - report.span_timeout_count;
  const boxes = [
    timeouts && alertBox("bad", `${requests(timeouts)} timed out`,
      list("timeouts").filter(record => !isSpan(record)).map(hangLine), timeouts),
    ...spanAlerts(),
    listed("blocked", "bad", `${plural(total("blocked"), "thread")} blocked in the kernel`, blockedLine),
    total("unfinished") && unfinishedBox(),
    listed("errors", "bad", `${requests(failed)} failed`, errorLine),
    report.dropped && alertBox("bad", `${plural(report.dropped, "record")} lost`,
      ["The figures below are too low. Trace again with a larger --buffer-size."]),
    report.injected && alertBox("warn", `${requests(report.injected)} delayed or failed on purpose`,
      ["An injection rule was in force, so the figures below are not the storage's alone."]),
    listed("warnings", "warn", "About the input", warning => warning.text),
    ...list("findings").map(findingBox),
  ].filter(Boolean);

  if (!report.requests)
    boxes.push(alertBox("warn", "No requests",
      ["None was answered while the trace ran, or none passed the filters."]));
  if (!boxes.length)
    boxes.push(alertBox("good", "Nothing stands out",
      ["No timeouts, errors, lost records or findings."]));
  return html("section", {id: "summary"}, boxes);
}

function tiles() {
  const tile = (tone, title, value, remark) =>
    html("div", {class: `tile ${tone}`}, note(title), html("b", {}, value), note(remark));
  const moved = (op, title, size) =>
    tile(op, title, bytes(size), report.ops?.[op]?.bytes_per_s ? `at ${rate(report.ops[op].bytes_per_s)}` : "");
  const callers = [total("ranks") && plural(total("ranks"), "rank"), plural(total("hosts"), "host")];
  const {job_ns, assumed_round_trip_ns: assumed} = report.overhead ?? {};

  return html("div", {class: "tiles"},
    tile("", "Duration", duration((report.end_us - report.start_us) * 1000),
      callers.filter(Boolean).join(" on ")),
    tile("", "Requests", count(report.requests), `on ${plural(report.file_count, "path")}`),
    moved("write", "Written", report.bytes_written),
    moved("read", "Read", report.bytes_read),
    tile("", "Time in requests", duration(report.dur_ns), `${duration(report.io_ns)} on the store`),
    tile("overhead", "Added by flowfs", duration(report.overhead_ns),
      `about ${percent(report.overhead_ns, job_ns)} of the job's time` +
      (assumed ? `, assuming ${duration(assumed)} a trip` : "")));
}

function subject() {
  const [first = {}] = list("traces");
  const start = new Date(report.start_us / 1000);
  return [
    first.source ?? first.file,
    total("traces") > 1 ? plural(total("traces"), "trace") : first.host,
    report.start_us > 0 && start.toJSON()?.replace(/T(.{8}).*/, " $1 UTC"),
    first.cache && `cache ${first.cache}`,
  ].filter(Boolean).join(" · ");
}
