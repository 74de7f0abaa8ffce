// The charts over time. Each function gives a section, or nothing if it has nothing to show.

const DIRECTIONS = ["write", "read"];
const HAS_NAMES = data.spans.length || data.heatmap.by === "process";
const timeMargin = width => HAS_NAMES && width > 560 ? 132 : 76;

const directionKeys = () => legend(DIRECTIONS.map(name => key(name, name)));

// Calls EACH(value, start, length) for every interval of equal values other than 0.
function runs(values, each) {
  for (let start = 0, end = 1; start < values.length; end++) {
    if (end < values.length && values[end] === values[start])
      continue;
    if (values[start])
      each(values[start], start, end - start);
    start = end;
  }
}

// LINES gives the label of each series to draw, by its name.
function rateSection(id, title, lines, format, axisFormat, binary) {
  const names = Object.keys(lines).filter(name => totalSeries[name].some(Boolean));
  if (!names.length)
    return null;

  const keys = legend(names.map(name => key(name, lines[name])));
  const card = section(id, title, "", keys, chart(width => {
    const steps = new Steps(totalSeries.data.length);
    const rates = names.map(name => steps.sums(totalSeries[name]).map(each => each / steps.us * 1e6));
    const peak = largest(rates.flat()), top = Math.max(peak * 1.05, 1);
    const plot = new Plot(title, width, 130, timeMargin(width));

    card.querySelector(".note").textContent = !peak ? "none in this stretch"
      : `peak ${format(peak)}, in steps of ${duration(steps.us * 1000)}`;
    plot.valueAxis(top, axisFormat, binary);
    rates.forEach((values, n) => {
      // A line along the floor would hide the others there.
      let d = "";
      runs(values.map(Boolean), (_, start, length) => {
        d += `M${plot.time(steps.time(start))} ${plot.y(1)}`;
        for (let i = start; i < start + length; i++)
          d += `V${plot.y(1 - values[i] / top)}H${plot.time(steps.time(i + 1))}`;
        d += `V${plot.y(1)}`;
      });
      plot.add("path", {class: `area ${names[n]}`, d});
    });
    plot.timeAxis();
    return plot.hover(x => {
      const i = steps.at(x);
      return {
        area: steps.area(i),
        lines: [steps.period(i),
          ...names.map((name, n) => key(name, `${lines[name]} ${format(rates[n][i])}`))],
      };
    });
  }));
  return card;
}

const bandwidthSection = () =>
  rateSection("bandwidth", "Bandwidth", {write: "write", read: "read"}, rate, rate, true);
const requestsSection = () =>
  rateSection("requests", "Requests a second", {data: "data", sync: "sync", meta: "metadata"},
    perSecond, value => `${rounded(value)}/s`, false);

const CELLS = ["read", "written", "requests", "busy_ns"];
// FORMAT takes the amount for one second.
const MEASURES = [
  {name: "time in requests", format: ns => percent(ns, 1e9), of: (row, i) => row.busy_ns[i],
   tone: () => "busy"},
  {name: "requests", format: perSecond, of: (row, i) => row.requests[i], tone: () => "busy"},
  {name: "bytes moved", format: rate, of: (row, i) => row.read[i] + row.written[i],
   tone: (row, i) => row.read[i] > row.written[i] ? "read" : "write"},
];

for (const row of data.heatmap.rows)
  for (const name of CELLS)
    row[name] = series(row[name]);

function rowName(row) {
  if (data.heatmap.by === "process")
    return `${row.comm || "process"} ${row.label}` +
      (row.members > 1 ? ` and ${row.members - 1} more` : "");
  return row.label === "none" ? "no rank" : `${row.members > 1 ? "ranks" : "rank"} ${row.label}`;
}

function rowLabel(row, margin) {
  if (data.heatmap.by !== "process")
    return row.members > 1 ? row.label : rowName(row);
  const pid = `${parseInt(row.label)}`, room = Math.floor((margin - 8) / 6.8) - pid.length - 1;
  return room < 3 ? pid : `${cut(row.comm || "pid", room)} ${pid}`;
}

function drawHeatmap(width, measure, scale) {
  const {rows, by} = data.heatmap;
  const height = Math.min(rows.length * 20, Math.max(200, Math.min(rows.length * 14, 390)));
  const plot = new Plot(`${measure.name} by ${by}`, width, height, timeMargin(width));
  const steps = new Steps(rows[0].requests.length);
  const cells = rows.map(row => Object.fromEntries(CELLS.map(name => [name, steps.sums(row[name])])));
  const values = cells.map(row => row.requests.map((_, i) => measure.of(row, i)));
  const peak = largest(values.flat());
  const pitch = height / rows.length, thickness = (pitch > 8 ? 1 - 2 / pitch : 1) / rows.length;

  rows.forEach((row, r) => {
    plot.box("ground", [0, r / rows.length, 1, thickness]);
    values[r].forEach((value, i) => value && plot.box(`cell ${measure.tone(cells[r], i)}`,
      steps.area(i, r / rows.length, thickness), {"fill-opacity": 0.15 + 0.85 * value / peak}));
    if (r % Math.ceil(14 / pitch) === 0)
      plot.yLabel((r + 0.5) / rows.length, rowLabel(row, plot.left));
  });
  const tones = measure === MEASURES[2] ? DIRECTIONS : ["busy"];
  scale.replaceChildren(html("span", {}, "0", tones.map(tone => html("span", {class: `ramp ${tone}`})),
    measure.format(peak / steps.us * 1e6)));

  plot.timeAxis();
  return plot.hover((x, y) => {
    const i = steps.at(x), r = Math.floor(y * rows.length), row = cells[r];
    return {
      area: [0, r / rows.length, 1, thickness],
      lines: [`${rowName(rows[r])}, ${steps.period(i)}`,
        key("write", `${bytes(row.written[i])} written`), key("read", `${bytes(row.read[i])} read`),
        key("busy", `${count(row.requests[i])} started, ${duration(row.busy_ns[i])} in requests`)],
    };
  });
}

function heatmapSection() {
  const {rows, by, per_row: perRow} = data.heatmap;
  if (!rows.length)
    return null;

  // Bytes alone would leave a hang or a phase of metadata blank.
  const measures = MEASURES.slice(0, report.bytes_read || report.bytes_written ? 3 : 2);
  const first = report.data_ns > 0.9 * report.dur_ns && !waits.length ? measures.length - 1 : 0;
  let measure = measures[first];
  const scale = legend();
  const holder = chart(width => drawHeatmap(width, measure, scale));
  const select = choice("Measure", measures.map(each => each.name), i => {
    measure = measures[i];
    holder.redraw();
  });
  select.selectedIndex = first;
  const order = by === "process" ? ", in the order of their first requests" : "";
  return section("heatmap", `Activity by ${by}`,
    perRow > 1 ? `${count(perRow)} to a row${order}` : "", [scale, select], holder);
}

const OFFSETS_HEIGHT = 120;

// For each step, the intervals of the file's bands that were touched: [first, end, TOUCH bits].
function touchesOf({cells, bands}, steps) {
  const touches = Array.from({length: steps.count}, () => []);
  unpack(cells, (bits, start, length) => {
    for (let at = start; bits && at < start + length;) {
      const column = Math.floor(at / bands), end = Math.min(start + length, (column + 1) * bands);
      touches[Math.floor(column / steps.joined) - steps.first]
        ?.push([at - column * bands, end - column * bands, bits]);
      at = end;
    }
  });
  return touches;
}

// In the unit of its size, with the digits that tell offsets STEP apart.
function offsetLabel(value, step) {
  const unit = 1024 ** Math.floor(Math.log2(value) / 10);
  const digits = Math.max(Math.ceil(Math.log10(unit / step)), 0);
  return digits > 1 ? `${+(value / unit).toFixed(digits)} ${bytes(unit).slice(2)}` : bytes(value);
}

function drawOffsets(width, file) {
  const plot = new Plot(`Offsets in ${file.path}`, width, OFFSETS_HEIGHT, 76);
  const steps = new Steps(file.columns), touches = touchesOf(file, steps), all = touches.flat();
  const top = largest(all.map(([, end]) => end));
  const bottom = isZoomed() ? all.reduce((least, [first]) => Math.min(least, first), top) : 0;
  const pixel = band => (band - bottom) / (top - bottom) * OFFSETS_HEIGHT;

  if (all.length)
    plot.valueAxis(top * file.band_bytes, offsetLabel, true, bottom * file.band_bytes);
  else
    plot.add("text", {x: plot.x(0.5), y: plot.y(0.5), "text-anchor": "middle"}, "none in this stretch");
  DIRECTIONS.forEach((name, n) => {
    let d = "";
    touches.forEach((intervals, i) => {
      const pixels = new Uint8Array(OFFSETS_HEIGHT);
      for (const [first, end, bits] of intervals)
        if (bits & (2 - n))
          pixels.fill(1, Math.floor(pixel(first)), Math.ceil(pixel(end)));
      runs(pixels, (_, start, length) => {
        const at = plot.place(steps.area(i, 1 - (start + length) / OFFSETS_HEIGHT));
        const wide = Math.max(at.width, 1.5);
        d += `M${at.x} ${at.y}h${wide}v${Math.max(length, 1.5)}h${-wide}z`;
      });
    });
    plot.add("path", {class: `fill ${name}`, d, "fill-opacity": 0.85});
  });
  plot.timeAxis();
  return plot.hover(x => {
    const i = steps.at(x);
    const ranges = DIRECTIONS.map((name, n) => {
      const own = touches[i].filter(([, , bits]) => bits & (2 - n));
      const from = own.reduce((least, [first]) => Math.min(least, first), top) * file.band_bytes;
      const to = largest(own.map(([, end]) => end)) * file.band_bytes;
      return own.length && key(name, `${name}s between ${bytes(from)} and ${bytes(to)}`);
    });
    return {area: steps.area(i), lines: [steps.period(i), ...ranges]};
  });
}

function offsetsSection() {
  const files = data.offsets;
  if (!files.length)
    return null;

  const plots = files.map(file => html("div", {}, html("h3", {}, pathNode(file.path, "bold 13px")),
    chart(width => drawOffsets(width, file))));
  const columns = files.length === 4 ? "multiples pairs" : "multiples";
  return section("offsets", "Offsets", `in the files ${RANKED[report.sort ?? "bytes"]}`,
    directionKeys(), html("div", {class: columns}, plots));
}
