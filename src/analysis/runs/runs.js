// The page of `flowfs runs`: the runs side by side, in charts and in a table.

const [about, ...values] = JSON.parse(document.getElementById("data").textContent);
const clock = started => started.slice(0, 19).replace("T", " ");
const runs = values.map((list, place) => {
  const run = Object.fromEntries(about.columns.map((name, i) => [name, list[i]]));
  const job = [run.job, run.step].filter(Boolean).join(".");
  return {...run, place, job, name: run.label || run.command_text || run.file,
    command_text: run.label ? run.command_text : "", bytes: run.bytes_read + run.bytes_written,
    words: [run.label, run.command_text, job, run.finding_kind, run.file].join("\n").toLowerCase()};
});

const MEASURES = [
  {name: "write_bytes_per_s", title: "Write bandwidth", tone: "write", format: rate, binary: true},
  {name: "read_bytes_per_s", title: "Read bandwidth", tone: "read", format: rate, binary: true},
  {name: "meta_per_s", title: "Metadata rate", tone: "meta", format: perSecond,
   axis: value => `${rounded(value)}/s`},
  {name: "bytes", title: "Bytes moved", tone: "data", format: bytes, binary: true},
  {name: "length_ns", title: "Length", tone: "busy", format: duration},
].filter(({name}) => runs.some(run => run[name] > 0));

const ORDERS = [
  ...about.order === "started" ? []
    : [{title: `By ${about.order}`, compare: (a, b) => a.place - b.place}],
  {title: "Oldest first", compare: (a, b) => a.start_us - b.start_us, isByTime: true},
  {title: "By name", compare: (a, b) => compare(a.name, b.name)},
  ...MEASURES.map(({name, title}) =>
    ({title: `By ${title.toLowerCase()}`, compare: (a, b) => b[name] - a[name]})),
];

const ROWS_SHOWN = 250; // few enough to be made anew at each key of the filter
let order = ORDERS[0], chosen = null, shown = runs;

const ending = run => run.status !== null ? `${run.status}` : run.failed ? "not seen" : "";
const troubleOf = run => run.incident_count ? "bad" : run.failed ? "warn" : null;

function tipLines(run) {
  return [cut(run.name, 120), run.command_text && cut(run.command_text, 120),
    note([clock(run.started), run.job && `job ${run.job}`, run.ranks && plural(run.ranks, "rank")]
      .filter(Boolean).join(" · ")),
    ...MEASURES.map(({name, title, tone, format}) => key(tone, `${title}: ${format(run[name])}`)),
    run.failed && key("warn", `Exit: ${ending(run)}`),
    run.incident_count && key("bad", plural(run.incident_count, "hang")),
    run.finding && cut(run.finding, 240), run.doubt && note(cut(run.doubt, 240))];
}

// Names where there is room for them and they tell the runs apart, and otherwise starts.
function labelRuns(frame) {
  const pixels = frame.width / shown.length;
  const names = shown.map(run => cut(run.name, Math.max(Math.floor(pixels / 7), 1)));
  if (pixels >= 42 && new Set(names).size > 1)
    return names.forEach((name, i) => frame.xLabel((i + 0.5) / shown.length, name));

  const step = Math.ceil(140 / pixels);
  for (let i = Math.floor(step / 2); i < shown.length; i += step)
    frame.xLabel((i + 0.5) / shown.length,
      order.isByTime ? clock(shown[i].started) : cut(shown[i].name, 18));
}

// A bar for each run, or where bars would hide each other a dot.
function drawMeasure({name, title, tone, format, axis = format, binary}, width) {
  const frame = new Frame(title, width, 120, 76), slot = 1 / shown.length;
  const top = Math.max(largest(shown.map(run => run[name])), 1) * 1.05;
  const bar = Math.min(0.75 * slot * frame.width, 64), x = i => frame.x((i + 0.5) * slot);
  const shape = (run, i) => {
    const y = Math.min(frame.y(1 - run[name] / top), frame.y(1) - 1);
    return bar < 2 ? `M${x(i) - 1.25} ${y - 1.25}h2.5v2.5h-2.5z`
      : `M${x(i) - bar / 2} ${y}h${bar}V${frame.y(1)}h${-bar}z`;
  };
  const draw = (kind, make) => frame.add("path", {class: `fill ${kind}`, d: shown.map(make).join("")});

  frame.valueAxis(top, value => axis(value), binary);
  draw(tone, (run, i) => run[name] > 0 ? shape(run, i) : "");
  for (const trouble of ["warn", "bad"])
    draw(trouble, (run, i) => troubleOf(run) === trouble ? `M${x(i) - 4.5} 6h9l-4.5 8z` : "");
  labelRuns(frame);
  return frame.hover((across, down) => {
    // Of those that share the pointer's pixels, the one whose dot is nearest.
    const at = Math.floor(across * shown.length), reach = bar < 2 ? Math.ceil(3 / (slot * frame.width)) : 0;
    const away = i => Math.hypot(x(i) - frame.x(across), (1 - shown[i][name] / top - down) * frame.height);
    let best = at;
    for (let i = Math.max(at - reach, 0); i <= Math.min(at + reach, shown.length - 1); i++)
      best = away(i) < away(best) ? i : best;
    return {area: [best * slot, 0, Math.max(slot, 2 / frame.width), 1], lines: tipLines(shown[best])};
  });
}

function runsTable() {
  const isCut = shown.length > ROWS_SHOWN;
  const rows = (order.isByTime ? shown.slice(-ROWS_SHOWN) : shown.slice(0, ROWS_SHOWN))
    .map((run, i) => ({...run, number: i + 1 + (order.isByTime && isCut ? shown.length - ROWS_SHOWN : 0),
      exit: ending(run), ranks: run.ranks || null, incident_count: run.incident_count || null}));
  const alarm = (text, isBad) => html("span", {class: isBad ? "failed" : ""}, text);
  const brief = (text, whole) => html("span", {title: whole}, cut(text, 48));

  return table("runs", "Runs", rows, !isCut ? ""
    : `the ${order.isByTime ? "latest" : "first"} ${count(ROWS_SHOWN)} of ${count(shown.length)}: ` +
      "filter them, or choose another order, for the others",
  [["name", "Run", text => brief(text, text), "text"], ["number", "No.", String],
    ["start_us", "Started", (_, run) => clock(run.started), "text"],
    ["exit", "Exit", (text, run) => alarm(text, run.failed)], ["ranks", "Ranks", count],
    ["length_ns", "Length", duration], ...TOTALS.slice(1, 3), ...BANDWIDTHS,
    ["meta_per_s", "Metadata", perSecond], ["incident_count", "Hangs", hangs => alarm(count(hangs), true)],
    ["finding_kind", "First finding", (kind, run) => brief(kind, run.finding), "text"], words("job", "Job"),
    ["command_text", "Command", text => brief(text, text), "text"],
    ["doubt", "Note", text => brief(text, text), "text"], ["file", "Trace", String, "text"]], "number");
}

const search = html("input", {type: "search", placeholder: "Filter", "aria-label": "Filter the runs"});
const state = html("p", {id: "state", "aria-live": "polite"});
const everyRun = button("All runs", () => choose(null));
const charts = html("div", {id: "charts"});
const rowsCard = html("div", {});

function refresh() {
  const text = search.value.trim().toLowerCase();
  shown = (chosen ? chosen.runs.map(place => runs[place]) : runs)
    .filter(run => run.words.includes(text)).sort((a, b) => order.compare(a, b) || a.place - b.place);
  state.textContent = shown.length < runs.length
    ? `${count(shown.length)} of ${plural(runs.length, "run")}` : plural(runs.length, "run");
  everyRun.hidden = !chosen;
  charts.replaceChildren(...!shown.length ? [] : MEASURES.map((measure, i) =>
    section(measure.name, measure.title, "", !i && legend(
      shown.some(run => troubleOf(run) === "bad") && key("bad", "met a hang"),
      shown.some(run => troubleOf(run) === "warn") && key("warn", "failed")),
    chart(width => drawMeasure(measure, width)))));
  rowsCard.replaceChildren(runsTable() ?? "");
  drawCharts();
}

function choose(event) {
  chosen = event;
  refresh();
}

function eventAlert(event) {
  const some = names => names.slice(0, 8).join(", ") +
    (names.length > 8 ? ` and ${count(names.length - 8)} more` : "");
  return html("div", {class: "alert bad event"},
    html("h2", {}, `${event.store}${event.fs_type && ` (${event.fs_type})`} hung for ` +
      `${duration((event.end_us - event.start_us) * 1000)}${event.came_back ? "" : " or more"}`),
    html("p", {}, `At ${clock(event.started)}, on ${some(event.hosts)}. `,
      event.jobs.length && `${event.jobs.length > 1 ? "Jobs" : "Job"} ${some(event.jobs)}. `,
      button(`Show its ${plural(event.runs.length, "run")}`, () => choose(event), {class: "link"})));
}

function alerts() {
  const {events, skipped} = about;
  return events.length + skipped.length && html("section", {id: "summary"},
    events.length && html("div", {class: "events"}, events.map(eventAlert)),
    skipped.length && html("div", {class: "alert warn skipped"}, html("details", {},
      html("summary", {}, `${plural(skipped.length, "file")} gave no row`),
      html("ul", {}, skipped.map(({reason}) => html("li", {}, reason))))));
}

const byTime = [...runs].sort((a, b) => a.start_us - b.start_us);
const failures = runs.filter(run => run.failed).length, hung = runs.filter(run => run.incident_count).length;
document.title = `flowfs runs: ${plural(runs.length, "run")}`;
document.getElementById("subject").textContent = [
  `${clock(byTime[0].started)} to ${clock(byTime.at(-1).started)} UTC${byTime.at(-1).started.slice(19)}`,
  failures && `${count(failures)} failed`, hung && `${count(hung)} met a hang`].filter(Boolean).join(" · ");
document.querySelector("footer").textContent = `Made by flowfs ${about.version}`;
fill(document.querySelector("main"), {}, [alerts(), html("div", {id: "selection"},
  html("div", {id: "zoom"}, state, html("span", {}, everyRun, search,
    choice("Order", ORDERS.map(({title}) => title), i => {
      order = ORDERS[i];
      refresh();
    }))), charts, rowsCard)]);
search.oninput = refresh;
refresh();
// The charts may have made the page long enough for a scroll bar, which narrows it.
drawCharts();
addEventListener("resize", drawCharts);
