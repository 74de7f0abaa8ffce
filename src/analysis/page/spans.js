// The program's spans: a chart and tables of their own, and a strip on every other time axis.

const spanTone = row => row.is_function ? "function" : "span";
const MOST_BARS = 200; // in view; more are shaded by how many were open

function spanName(span) {
  const values = Object.entries(span).filter(([name]) => /^(int|text)_/.test(name));
  return [span.name, ...values.map(([name, value]) => `${name.replace(/^[a-z]+_/, "")}=${value}`)]
    .join(" ");
}

const placeOf = spans => spans.map(spanName).join(" in ");
const spanPlace = span => placeOf([span, ...span.within ?? []]);

function describeSpan(span) {
  const details = ["rank", "pid", "host", "flow"]
    .filter(name => name in span).map(name => `${name} ${span[name]}`);
  return [spanPlace(span), ...details].join(", ");
}

// Gives each bar its ends, and a lane that no other has at that time.
for (const row of data.spans) {
  const lanes = [];
  row.open_ns = series(row.open_ns);
  for (const bar of row.bars?.sort((a, b) => a.ts_us - b.ts_us) ?? []) {
    bar.from = since(bar.ts_us);
    bar.to = bar.from + bar.dur_ns / 1000;
    const free = lanes.findIndex(end => end <= bar.ts_us + 1);
    bar.lane = free < 0 ? lanes.length : free;
    lanes[bar.lane] = bar.ts_us + bar.dur_ns / 1000;
  }
  row.lanes = Math.max(lanes.length, 1);
}

function barLine(row, bar) {
  return `${row.name}${bar.values}: ${duration(bar.dur_ns)}` +
    (bar.open ? " and still open, " : ", ") +
    (bar.rank >= 0 ? `rank ${bar.rank}, ` : "") + `pid ${bar.pid}`;
}

const barsInView = row => row.bars?.filter(bar => bar.to >= view.from && bar.from <= view.to);

// How many were open on average, in each step.
function openSpans(row) {
  const steps = new Steps(row.open_ns.length);
  return [steps, steps.sums(row.open_ns).map(ns => ns / 1000 / steps.us)];
}

function spanLines(row, x, most) {
  if (!row.bars) {
    const [steps, averages] = openSpans(row), open = averages[steps.at(x)];
    return open ? [key(spanTone(row), `${row.name}: ${+open.toPrecision(2)} open on average`)] : [];
  }
  const bars = row.bars.filter(bar => bar.from <= timeAt(x + 0.002) && timeAt(x - 0.002) <= bar.to);
  return [...bars.slice(0, most).map(bar => key(spanTone(row), barLine(row, bar))),
    ...bars.length > most ? [`and ${count(bars.length - most)} more`] : []];
}

// A span that repeats, such as an epoch or a checkpoint, divides a run best.
const ownRows = data.spans.filter(row => !row.is_function && row.bars);
const repeating = data.spans.filter(row => row.bars?.length > row.lanes &&
  row.bars.length <= MOST_BARS);
const leadingRow = repeating.find(row => !row.is_function && row.lanes === 1) ?? repeating[0] ??
  ownRows.find(row => row.bars.length <= MOST_BARS);

function drawSpanStrip(plot) {
  for (const {from, to} of leadingRow ? barsInView(leadingRow) : [])
    plot.add("rect", {
      class: `fill strip ${spanTone(leadingRow)}`, x: plot.time(from), y: plot.y(1) + 1, height: 4,
      width: Math.max(plot.time(to) - plot.time(from) - 1.5, 1),
    });
}

const stripLines = x => [...new Set([leadingRow, ...ownRows])].filter(Boolean)
  .map(row => spanLines(row, x, 1)).filter(lines => lines.length).slice(0, 4).flat();

function drawSpans(width) {
  const heights = data.spans.map(row => Math.min(Math.max(row.lanes * 15, 18), 75) + 4);
  const height = sum(heights);
  const tops = heights.map((_, r) => sum(heights.slice(0, r)));
  const plot = new Plot("Spans", width, height, timeMargin(width));

  data.spans.forEach((row, r) => {
    const top = tops[r] / height, thickness = (heights[r] - 4) / height, bars = barsInView(row);
    const lane = thickness / row.lanes, tone = spanTone(row);
    plot.box("ground", [0, top, 1, thickness]);
    plot.yLabel(top + thickness / 2, cut(row.name, Math.floor(plot.left / 7.4)));
    if (!bars || bars.length > MOST_BARS) {
      const [steps, averages] = openSpans(row), peak = largest(averages);
      averages.forEach((open, i) => open && plot.box(`cell ${tone}`,
        steps.area(i, top, thickness), {"fill-opacity": 0.1 + 0.6 * open / peak}));
      return;
    }
    for (const bar of bars) {
      const pixels = Math.max(plot.time(bar.to) - plot.time(bar.from) - 1, 1), tall = lane * height;
      plot.box(`bar ${bar.open ? "warn" : tone}`, [fractionOf(bar.from), top + bar.lane * lane,
        pixels / plot.width, tall > 4 ? lane - 1 / height : lane]);
      if (tall >= 14 && pixels > 40 && bar.values)
        plot.add("text", {class: "inside", x: plot.time(bar.from) + 4,
          y: plot.y(top + (bar.lane + 0.5) * lane) + 3.5},
        cut(bar.values.trim(), Math.floor(pixels / 6.5) - 1));
    }
  });
  plot.timeAxis(false);
  return plot.hover((x, y) => {
    const r = tops.findLastIndex(top => top <= y * height), row = data.spans[r];
    return {
      area: [0, tops[r] / height, 1, (heights[r] - 4) / height],
      lines: [`${row.name}, ${share(row.io_share)} in requests`, ...spanLines(row, x, 6)],
    };
  });
}

function spansSection() {
  const shown = data.spans.length;
  return shown && section("span-chart", "Spans over time",
    total("spans") > shown ? `the ${shown} of ${count(total("spans"))} names that took longest` : "", null, chart(drawSpans));
}

function layerTables() {
  const rows = name => list(name).map(row => ({...row, requests: row.below.requests,
    request_ns: row.below.request_ns, request_bytes: row.below.bytes_read + row.below.bytes_written,
    ...row.below.calls && {lower_calls: row.below.calls, lower_bytes: row.below.call_bytes,
      lower_ns: row.below.call_ns}}));
  const calls = [["calls", "Calls", count], ["collective", "Collective", count], ...TOTALS.slice(1)];
  const requests = [["requests", "Requests", count], ["request_bytes", "Their bytes", bytes],
    ["request_ns", "Their time", duration]];

  return [
    table("layers", "Layers", rows("layers"), "each beside what its calls led to",
      [words("name", "Layer"), ...calls, ["lower_calls", "Of MPI-IO", count],
        ["lower_bytes", "Their bytes", bytes], ["lower_ns", "Their time", duration], ...requests], "dur_ns"),
    table("datasets", "Datasets", rows("datasets"), cutRemark("datasets", report.dataset_count, report.sort),
      [["name", "Dataset", String, "path"], ["file", "File", path => pathNode(path), "path"], ...calls,
        ...requests], "dur_ns"),
  ];
}

function spanTables() {
  const figures = [["requests", "Requests", count], ["bytes", "Bytes", bytes],
    ["io_share", "In requests", share], TIME];
  const examples = list("spans").filter(name => name.count > 1 && name.comp !== "function" && !name.library)
    .sort((a, b) => b.dur_ns - a.dur_ns).slice(0, 20).flatMap(name => [...new Map([...name.slowest, ...name.most_waiting]
      .map(span => [`${span.host} ${span.flow}`, span])).values()]);
  const names = (id, title, heading, rows) => table(id, title, rows, cutRemark("spans", report.span_name_count),
    [["name", heading, String, "path"], words("comp", "Kind"), ["count", "Count", count],
      ["max_ns", "Max", duration], ["cpu_ns", "CPU", duration], ...figures], "dur_ns");

  return [
    names("spans", "Spans", "Span", list("spans").filter(name => !name.library)),
    layerTables(),
    names("calls", "Library calls", "Function", list("spans").filter(name => name.library)),
    table("slowest-spans", "The slowest of each span",
      examples.map(span => ({...span, place: spanPlace(span)})),
      "those that took longest, and those longest in requests",
      [["place", "Span", String, "path"], RANK, ["pid", "Process", String], HOST,
        instant("ts_us", "Start"), ...figures], "dur_ns"),
    table("scheduling", "Threads' time", list("scheduling"), cutRemark("scheduling"),
      [RANK, ["pid", "Process", String], HOST, ["running_ns", "Running", duration],
        ["waiting_ns", "Asleep", duration], ["runnable_ns", "For a CPU", duration],
        ["store_ns", "In store", duration], words("waited_for", "Waited for"),
        ["sampled", "Method", sampled => sampled ? "sampled" : "exact", "text"]], "store_ns"),
  ];
}

function spanAlerts() {
  const late = span => `${describeSpan(span)}, after ${duration(span.age_ns ?? 0)}` +
    ("late_dur_ns" in span ? `; ended after ${duration(span.late_dur_ns)}` : "");
  const timeouts = report.span_timeout_count, open = report.open_span_count;

  return [
    ...list("stuck_collectives").slice(0, 5).map(({title, lines}) => alertBox("bad", title, lines)),
    timeouts && alertBox("bad", `${plural(timeouts, "span")} timed out`,
      list("timeouts").filter(isSpan).map(late), timeouts),
    open && alertBox("warn", `${plural(open, "span")} still open when the process or the trace ended`,
      list("open_spans").filter(span => span.innermost)
        .map(span => `${describeSpan(span)}: open for ${duration(span.dur_ns)}`)),
  ];
}
