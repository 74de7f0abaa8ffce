// The charts. Each function gives a section, or nothing if the trace has nothing to show in it.

const COLUMNS = data.axis.columns;
const DIRECTIONS = ["write", "read"];
const TIME_MARGIN = data.spans.length && innerWidth > 600 ? 124 : 84;

const directionKeys = () => legend(DIRECTIONS.map(name => key(name, name)));
const columnPeriod = column => `${moment(columnTime(column))} to ${moment(columnTime(column + 1))}`;

// Calls EACH(value, start, length) for every stretch of equal values other than 0.
function runs(values, each) {
  for (let start = 0, end = 1; start < values.length; end++) {
    if (end < values.length && values[end] === values[start])
      continue;
    if (values[start])
      each(values[start], start, end - start);
    start = end;
  }
}

// From the heatmap's cells, so that the two charts line up column by column.
function bandwidthSection() {
  const series = ["written", "read"].map(measure => Array.from({length: COLUMNS}, (_, column) =>
    sum(data.heatmap.rows.map(row => row[measure][column])) / data.axis.step_us * 1e6));
  const peak = largest(series.flat());
  if (!peak)
    return null;

  const title = "Bandwidth";
  const remark = `peak ${rate(peak)}, in steps of ${duration(data.axis.step_us * 1000)}`;
  return section("bandwidth", title, remark, directionKeys(), chart(width => {
    const plot = new Plot(title, width, 160, TIME_MARGIN), top = peak * 1.05;
    plot.valueAxis(top, rate, true);
    series.forEach((values, i) => {
      if (!largest(values))
        return;
      const points = values.map((value, column) =>
        `${plot.x((column + 0.5) / COLUMNS)},${plot.y(1 - value / top)}`).join(" ");
      const floor = column => `${plot.x(column / COLUMNS)},${plot.y(1)}`;
      plot.add("polygon", {
        class: `area ${DIRECTIONS[i]}`, points: `${floor(0.5)} ${points} ${floor(COLUMNS - 0.5)}`,
      });
      plot.add("polyline", {class: `line ${DIRECTIONS[i]}`, points});
    });
    plot.timeAxis();
    return plot.hover(x => {
      const column = Math.floor(x * COLUMNS);
      return {
        area: [column / COLUMNS, 0, 1 / COLUMNS, 1],
        lines: [columnPeriod(column),
          ...DIRECTIONS.map((name, i) => key(name, `${name} ${rate(series[i][column])}`))],
      };
    });
  }));
}

const MEASURES = [
  {name: "bytes moved", format: bytes, of: (row, i) => row.read[i] + row.written[i],
   tone: (row, i) => row.read[i] > row.written[i] ? "read" : "write"},
  {name: "requests", format: count, of: (row, i) => row.requests[i], tone: () => "busy"},
  {name: "time in requests", format: duration, of: (row, i) => row.busy_ns[i], tone: () => "busy"},
];

function rowName(row) {
  const {by} = data.heatmap;
  if (by === "process")
    return `process ${row.label}` + (row.members > 1 ? ` and ${row.members - 1} more` : "");
  return row.label === "none" ? "no rank" : `${row.members > 1 ? "ranks" : "rank"} ${row.label}`;
}

function drawHeatmap(width, measure, scale) {
  const {rows, by} = data.heatmap;
  const height = Math.min(rows.length * 22, Math.max(176, rows.length * 3));
  const plot = new Plot(`${measure.name} by ${by}`, width, height, TIME_MARGIN);
  const values = rows.map(row => row.requests.map((_, i) => measure.of(row, i)));
  const peak = largest(values.flat());
  const pitch = height / rows.length, thickness = (pitch > 8 ? 1 - 2 / pitch : 1) / rows.length;

  rows.forEach((row, r) => {
    plot.box("ground", [0, r / rows.length, 1, thickness]);
    values[r].forEach((value, i) => value && plot.box(`cell ${measure.tone(row, i)}`,
      [i / COLUMNS, r / rows.length, 1 / COLUMNS, thickness],
      {"fill-opacity": 0.15 + 0.85 * value / peak}));
    if (r % Math.ceil(15 / pitch) === 0)
      plot.yLabel((r + 0.5) / rows.length, by === "process" ? `pid ${parseInt(row.label)}`
        : row.members > 1 ? row.label : rowName(row));
  });
  const tones = measure === MEASURES[0] ? DIRECTIONS : ["busy"];
  scale.replaceChildren(html("span", {}, "0",
    tones.map(tone => html("span", {class: `ramp ${tone}`})), measure.format(peak)));

  plot.timeAxis();
  return plot.hover((x, y) => {
    const i = Math.floor(x * COLUMNS), r = Math.floor(y * rows.length), row = rows[r];
    return {
      area: [0, r / rows.length, 1, thickness],
      lines: [`${rowName(row)}, ${columnPeriod(i)}`, key("write", `${bytes(row.written[i])} written`),
        key("read", `${bytes(row.read[i])} read`),
        key("busy", `${count(row.requests[i])} started, ${duration(row.busy_ns[i])} in requests`)],
    };
  });
}

function heatmapSection() {
  const {rows, by, per_row: perRow} = data.heatmap;
  if (!rows.length)
    return null;

  const measures = MEASURES.slice(report.bytes_read || report.bytes_written ? 0 : 1);
  let measure = measures[0];
  const scale = legend();
  const holder = chart(width => drawHeatmap(width, measure, scale));
  const select = choice("Measure", measures.map(each => each.name), i => {
    measure = measures[i];
    holder.redraw();
  });
  return section("heatmap", `Activity by ${by}`, perRow > 1 ? `${count(perRow)} to a row` : "",
    [scale, select], holder);
}

// SERIES is a list of {tone, name, counts}, where COUNTS maps a bucket's upper limit to its count.
function drawHistogram(title, width, series, format, relation) {
  const limits = [...new Set(series.flatMap(each => [...each.counts.keys()]))];
  // Buckets that nothing fell into keep their place on the logarithmic axis.
  const positive = limits.filter(limit => limit > 0).sort((a, b) => a - b);
  positive.slice(1).forEach((next, i) => {
    for (let limit = positive[i] * 2; limit * 1.5 < next; limit *= 2)
      limits.push(limit);
  });
  limits.sort((a, b) => a - b);

  const plot = new Plot(title, width, 140, 56);
  const top = Math.max(largest(series.flatMap(each => [...each.counts.values()])), 1) * 1.05;
  const slot = 1 / limits.length, bar = Math.min(slot * 0.8 / series.length, 48 / plot.width);
  plot.valueAxis(top, value => scaled(value, 1000, ["", "k", "M", "G"]).replace(" ", ""));
  limits.forEach((limit, i) => {
    series.forEach(({tone, counts}, s) => {
      // One slow request among millions must still show.
      const height = Math.max(counts.get(limit) / top, 2 / plot.height);
      if (counts.get(limit))
        plot.box(`fill ${tone}`,
          [(i + 0.5) * slot + (s - series.length / 2) * bar, 1 - height, bar, height], {rx: 2});
    });
    if (i % Math.ceil(58 / (slot * plot.width)) === 0)
      plot.xLabel((i + 0.5) * slot, format(limit));
  });
  return plot.hover(x => {
    const i = Math.floor(x * limits.length);
    return {
      area: [i * slot, 0, slot, 1],
      lines: [`${relation} ${format(limits[i])}`, ...series.map(({tone, name, counts}) => {
        const number = counts.get(limits[i]) ?? 0;
        return key(tone, `${name}: ${count(number)} (${percent(number, sum([...counts.values()]))})`);
      })],
    };
  });
}

function histogramSeries(name, buckets, limit) {
  const counts = new Map(buckets.map(bucket => [bucket[limit], bucket.count]));
  return {name, counts, tone: DIRECTIONS.includes(name) ? name : "busy"};
}

function latencySection() {
  const ops = Object.entries(report.ops ?? {}).filter(([, op]) => op.latency?.length)
    .sort(([, a], [, b]) => b.dur_ns - a.dur_ns);
  if (!ops.length)
    return null;

  let shown = ops[0];
  const holder = chart(width => {
    const [name, op] = shown;
    card.querySelector(".note").textContent =
      `p50 ${duration(op.p50_ns)}, p99 ${duration(op.p99_ns)}, max ${duration(op.max_ns)}`;
    return drawHistogram("Latency", width, [histogramSeries(name, op.latency, "below_ns")],
      duration, "below");
  });
  const select = choice("Operation", ops.map(([name]) => name), i => {
    shown = ops[i];
    holder.redraw();
  });
  const card = section("latency", "Latency", "", select, holder);
  return card;
}

function sizesSection() {
  const used = DIRECTIONS.filter(name => report.access?.[name]?.sizes?.length);
  if (!used.length)
    return null;

  const series = used.map(name => histogramSeries(name, report.access[name].sizes, "up_to"));
  const share = kind => percent(sum(used.map(name => report.access[name][kind])),
    sum(used.map(name => report.access[name].transfers)));
  return section("sizes", "Transfer sizes", `${share("sequential")} sequential`, directionKeys(),
    chart(width => drawHistogram("Transfer sizes", width, series, bytes, "up to")));
}

function drawOffsets(width, {path, bands, band_bytes: bandBytes}) {
  const plot = new Plot(`Offsets in ${path}`, width, 120, 62);
  const thickness = Math.max(1 / bands.length, 1.5 / plot.height);

  plot.valueAxis(bands.length * bandBytes, bytes, true);
  DIRECTIONS.forEach((name, i) => {
    let d = "";
    bands.forEach((band, b) => runs([...band].map(touch => touch & (2 - i)), (_, start, length) => {
      const at = plot.place([start / COLUMNS, 1 - (b + 1) / bands.length, length / COLUMNS, thickness]);
      d += `M${at.x} ${at.y}h${at.width}v${at.height}h${-at.width}z`;
    }));
    plot.add("path", {class: `fill ${name}`, d, "fill-opacity": 0.85});
  });
  plot.timeAxis();
  return plot.hover(x => {
    const column = Math.floor(x * COLUMNS);
    const ranges = DIRECTIONS.map((name, i) => {
      const touched = bands.flatMap((band, b) => band[column] & (2 - i) ? [b] : []);
      return touched.length && key(name,
        `${name}s between ${bytes(touched[0] * bandBytes)} and ${bytes((touched.at(-1) + 1) * bandBytes)}`);
    });
    return {area: [column / COLUMNS, 0, 1 / COLUMNS, 1], lines: [columnPeriod(column), ...ranges]};
  });
}

function offsetsSection() {
  const files = data.offsets.filter(file => file.bands.length);
  if (!files.length)
    return null;

  const plots = files.map(file => html("div", {}, html("h3", {title: file.path}, file.path),
    chart(width => drawOffsets(width, file))));
  const columns = files.length === 4 ? "multiples pairs" : "multiples";
  return section("offsets", "Offsets", "in the files that moved the most", directionKeys(),
    html("div", {class: columns}, plots));
}
