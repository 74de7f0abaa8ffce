// The top of the page: what went wrong, what was found, and the totals.

const LINES_SHOWN = 3;
const INCIDENTS_OPEN = 3;
const INCIDENTS_SHOWN = 10;

function alertBox(tone, title, lines = [], all = lines.length, advice = "") {
  const shown = all > LINES_SHOWN + 1 ? LINES_SHOWN : all;
  return html("div", {class: `alert ${tone}`}, html("h2", {}, title),
    html("ul", {}, lines.slice(0, shown).map(line => html("li", {}, line))),
    all > shown && folded(`${count(all - shown)} more`, lines.slice(shown), all - shown),
    advice && note(advice));
}

function hangLine(request) {
  return describe(request) +
    (request.within ? `, in ${placeOf(request.within)}` : "") +
    (request.age_ns ? `, after ${duration(request.age_ns)}` : "") +
    (request.unfinished ? `, cut off by its thread's death after ${duration(request.dur_ns)}` : "") +
    (request.wchan ? ` in ${request.wchan}` : "") +
    ("late_ret" in request ? `; it ${request.late_ret < 0
      ? `failed with ${request.late_error ?? `error ${-request.late_ret}`}` : "succeeded"
    } after ${duration(request.late_dur_ns)}` : "");
}

function blockedLine(thread) {
  return `${describeBlocked(thread)}: still waiting after ${duration(thread.age_ns ?? 0)}` +
    (thread.action ? ", past its deadline" : "");
}

function errorLine({op, error, count: number, path}) {
  return `${op}: ${error}, ${plural(number, "time")}` + (path ? `, such as on ${path}` : "");
}

// Findings with the same kind and advice, as for reads and for writes, share a box.
function findingBoxes(findings) {
  const groups = new Map();
  for (const finding of findings) {
    const name = `${finding.kind} ${finding.advice}`;
    groups.set(name, [...groups.get(name) ?? [], finding]);
  }
  return [...groups.values()].map(group => {
    const title = group[0].kind.replaceAll("_", " ").replace(/\bio\b/, "I/O");
    return alertBox("warn", title[0].toUpperCase() + title.slice(1), group.map(each => each.text),
      group.length, group[0].advice);
  });
}

// What the hangs left in the trace, one record to a line.
function hangRecords() {
  const timeouts = total("timeouts") - report.span_timeout_count;
  const slow = list("unfinished").filter(request => request.type !== "timeout");
  return [
    [timeouts, `${plural(timeouts, "request")} timed out`,
      list("timeouts").filter(record => !isSpan(record)).map(hangLine)],
    [total("blocked"), `${plural(total("blocked"), "thread")} blocked in the kernel`,
      list("blocked").map(blockedLine)],
    [slow.length, `${plural(slow.length, "request")} never finished, short of a deadline`,
      slow.map(hangLine)],
  ].filter(([all]) => all > 0);
}

function folded(title, lines, all = lines.length) {
  return html("details", {}, html("summary", {}, title),
    html("ul", {}, lines.map(line => html("li", {}, line))),
    lines.length > ROWS_PRINTED &&
      html("p", {class: "note printed"}, `and ${plural(lines.length - ROWS_PRINTED, "more line")}`),
    all > lines.length && note(`${count(all - lines.length)} of them are not listed here.`));
}

// navigator.clipboard is missing from a page that came by plain HTTP.
function copyButton(text) {
  const node = button("Copy as text", () => {
    addEventListener("copy", copy => {
      copy.clipboardData.setData("text/plain", text);
      copy.preventDefault();
      node.textContent = "Copied";
    }, {once: true});
    document.execCommand("copy");
  }, {class: "control copy"});
  return node;
}

const incidentText = ({title, lines}) =>
  [title, ...lines.map(({label, text}) => `${label}: ${text}`), ""].join("\n");

function incidentBox(incident, isOpen) {
  const tone = incident.missed_deadline || incident.unfinished ? "bad" : "warn";
  const lines = html("dl", {},
    incident.lines.map(({label, text}) => [html("dt", {}, label), html("dd", {}, text)]));
  return html("div", {class: `alert incident ${tone}`},
    html("div", {class: "head"}, html("h2", {}, incident.title), note(""),
      report.requests && button("Zoom to it", () => visit(incident.start_us, incident.end_us, 0.25),
        {class: "control visit"}),
      copyButton(incidentText(incident))),
    isOpen ? lines : html("details", {}, html("summary", {}, incident.time), lines));
}

// Each has a box, and the gravest are open. The records, and the errors that they caused, follow.
function incidentBoxes(errors) {
  const weight = each => (each.missed_deadline || each.unfinished ? 1e15 : 0) + each.end_us - each.start_us;
  const ranked = [...list("incidents")].sort((a, b) => weight(b) - weight(a));
  const boxesOf = some => some.sort((a, b) => a.start_us - b.start_us)
    .map(each => incidentBox(each, ranked.indexOf(each) < INCIDENTS_OPEN));
  const boxes = boxesOf(ranked.slice(0, INCIDENTS_SHOWN));
  const others = total("incidents") - boxes.length, unlisted = total("incidents") - ranked.length;
  const folds = [
    others > 0 && html("details", {}, html("summary", {}, plural(others, "lesser hang")),
      html("div", {class: "lesser"}, boxesOf(ranked.slice(INCIDENTS_SHOWN))),
      others > ROWS_PRINTED && html("p", {class: "note printed"}, `and ${count(others - ROWS_PRINTED)} more`),
      unlisted > 0 && note(`${count(unlisted)} of them are only in report --json.`)),
    ...hangRecords().map(([all, title, lines]) => folded(title, lines, all)),
    errors.length && folded(`${plural(failures(errors), "request")} failed with ` +
      [...new Set(errors.map(error => error.error))].join(" or "), errors.map(errorLine)),
  ].filter(Boolean);

  if (boxes.length > 1 && folds.length)
    boxes.push(html("div", {class: "alert bad"}, html("h2", {}, `Of all ${count(total("incidents"))} hangs`)));
  fill(boxes.at(-1), {}, folds);
  return boxes;
}

const runName = run => [run.label && `${run.label}:`, run.command_text].filter(Boolean).join(" ");

// What ran, if it was one thing. Several have a table.
function commandLine() {
  const [run, other] = list("runs");
  return run && !other && (run.label || run.command_text) && html("p", {id: "command"},
    run.label && html("b", {}, `${run.label} `), html("code", {}, run.command_text), ` ${run.ending}`);
}

// Before anything else: whether the figures are those of a whole run that ended well.
function wholenessBoxes() {
  const reasons = list("partial").filter(text => text !== report.unseen_text);
  const failed = list("runs").filter(run => run.failed);
  return [
    reasons.length && html("div", {class: "alert warn partial"}, html("h2", {}, "This is not the whole run"),
      html("ul", {}, reasons.map(text => html("li", {}, text)))),
    report.unseen_text && alertBox("bad", "The trace lacks some of the job's I/O", [report.unseen_text]),
    report.summed && html("p", {class: "note", id: "summed"}, report.summed.text),
    failed.length && alertBox("bad",
      total("runs") > 1 ? `${count(failed.length)} of ${plural(total("runs"), "run")} failed` : "The job failed",
      failed.map(run => `${runName(run)} ${run.ending}`)),
  ];
}

const failures = errors => sum(errors.map(error => error.count));

function summarySection() {
  const requests = number => plural(number, "request");
  const hung = list("incidents").length > 0;
  // Callers that are ended while they hang get EINTR.
  const isOfHang = error => hung && ["ETIMEDOUT", "EINTR"].includes(error.error);
  const errors = list("errors").filter(error => !isOfHang(error));
  const boxes = [
    ...wholenessBoxes(),
    ...hung ? incidentBoxes(list("errors").filter(isOfHang))
      : hangRecords().map(([all, title, lines]) => alertBox("bad", title, lines, all)),
    ...spanAlerts(),
    errors.length && alertBox("bad", `${requests(failures(errors))} failed`, errors.map(errorLine)),
    report.dropped && alertBox("bad", `${plural(report.dropped, "record")} lost`,
      ["The figures below are too low. Trace again with a larger --buffer-size."]),
    report.injected && alertBox("warn", `${requests(report.injected)} delayed or failed on purpose`,
      ["An injection rule was in force, so the figures below are not the storage's alone."]),
    total("warnings") && alertBox("warn", "About the input",
      list("warnings").map(warning => warning.text), total("warnings")),
    ...findingBoxes(list("findings").filter(finding => !hung || finding.kind !== "stall")),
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
  const moved = (op, title, size, more) => tile(op, title, bytes(size),
    [report[`${op}_bytes_per_s`] && `at ${rate(report[`${op}_bytes_per_s`])}`, more]
      .filter(Boolean).join("; "));
  const callers = [total("ranks") ? plural(total("ranks"), "rank")
    : report.process_count && plural(report.process_count, "process", "processes"),
  plural(total("hosts"), "host")];
  const {job_ns, doubt, assumed_round_trip_ns: assumed} = report.overhead ?? {};

  return html("div", {class: "tiles"},
    tile("", "Duration", duration((report.end_us - report.start_us) * 1000),
      callers.filter(Boolean).join(" on ")),
    tile("", "Requests", count(report.requests), `on ${plural(report.file_count, "path")}`),
    moved("write", "Written", report.bytes_written),
    moved("read", "Read", report.bytes_read,
      report.reread_bytes && `${reread(report.reread_bytes, report)} of it again`),
    tile("", "Time in requests", duration(report.dur_ns), `${duration(report.io_ns)} on the store`),
    report.job?.io_bound && tile("bound", "Bound by I/O", report.job.io_bound,
      `${cut(report.job.commands.join(", "), 32)}: ${share(report.job.io_share)} of life in ` +
      (list("layers").length ? "I/O" : "requests") +
      (report.incident_count ? ", hangs included" : "")),
    tile(doubt ? "overhead wide" : "overhead", "Added by flowfs", duration(report.overhead_ns),
      `about ${percent(report.overhead_ns, job_ns)} of the job's time` +
      (assumed ? `, assuming ${duration(assumed)} a trip` : "") + (doubt ? `. ${doubt}` : "")));
}

function subject() {
  const [first = {}] = list("traces");
  return [
    first.source ?? first.file,
    total("traces") > 1 ? plural(total("traces"), "trace") : first.host,
    report.start_us > 0 && `${date(since(report.start_us)).slice(0, 19)} ${zone.inFull}`,
    first.capture === "shortcut" ? "by the shortcut" : first.cache && `cache ${first.cache}`,
  ].filter(Boolean).join(" · ");
}
