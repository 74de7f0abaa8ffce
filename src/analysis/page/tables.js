// Sortable tables. A column is [key, title, format, class]; those that no row has are left out.
// The first column names a row, as do those of NAMES that follow it. They stay in view.

const words = (name, title) => [name, title, String, "text"];
const PATH = ["path", "Path", path => pathNode(path), "path"];
const RANK = ["rank", "Rank", String];
const HOST = words("host", "Host");
const TIME = ["dur_ns", "Time", duration, "share"];
const TOTALS = [["requests", "Requests", count], ["bytes_written", "Written", bytes],
  ["bytes_read", "Read", bytes], TIME];
const BANDWIDTHS = [["write_bytes_per_s", "Writing at", rate], ["read_bytes_per_s", "Reading at", rate]];
const SPLIT = [["data_ns", "In data", duration], ["sync_ns", "In sync", duration],
  ["meta_ns", "In metadata", duration]];
const reread = (size, {reread_is_estimate}) => (reread_is_estimate ? "about " : "") + bytes(size);
const LIFE = [["life_ns", "Life", duration], ["io_share", "In requests", share]];
const NAMES = ["path", "pid", "op"];
const MOST_ROWS = 1000; // as in page_fit.c
const ROWS_PRINTED = 25; // as in style.css
const instant = (name, title) => [name, title, us => moment(since(us))];

function compare(a, b) {
  if (typeof a === "string" || typeof b === "string")
    return `${a ?? ""}`.localeCompare(b ?? "", "en", {numeric: true});
  return (a ?? -1) - (b ?? -1);
}

function tableCell(row, [name, , format, kind = ""], peak) {
  const value = row[name] ?? null;
  const idle = value === 0 && (name === "errors" || name.includes("bytes"));
  const cell = html("td", {class: kind}, value === null || value === "" || idle ? "–" : format(value, row));
  if (typeof value === "number")
    cell.title = count(value) + (name.endsWith("_ns") ? " ns" : name.endsWith("_us") ? " µs" : "");
  if (kind === "share")
    cell.style.setProperty("--share", percent(value, peak));
  return cell;
}

// Says how a list was cut, if it was: by the report to the top by one measure, and then by the page.
function cutRemark(name, all = report.totals[name], by = "time") {
  const shown = list(name).length, listed = report.totals[name];
  if (!(shown < all))
    return "";
  if (shown === listed)
    return `the ${count(shown)} of ${count(all)} ${RANKED[by]}`;
  return `${count(shown)} of ${count(all)}: the highest in each column` +
    (listed < all ? `, among the ${count(listed)} ${RANKED[by]}` : "");
}

// Gives the names, and the sorted column after them, the places at which they stick.
function pinColumns(grid) {
  const heads = [...grid.tHead.rows[0].cells];
  const names = heads.filter(head => head.classList.contains("name"));
  grid.classList.toggle("overflows", grid.offsetWidth > grid.parentNode.clientWidth + 1);
  grid.style.setProperty("--first", `${heads[0].getBoundingClientRect().width}px`);
  grid.style.setProperty("--names", `${sum(names.map(head => head.getBoundingClientRect().width))}px`);
}

function table(id, title, rows, remark, wanted, first, hasFilter) {
  if (!rows.length)
    return null;

  const columns = wanted.filter(([name]) => rows.some(row =>
    (row[name] ?? "") !== "" && (row[name] !== 0 || !name.includes("bytes"))));
  const peak = largest(rows.map(row => row.dur_ns ?? 0));
  const lines = rows.map(row =>
    [row, html("tr", {}, columns.map(column => tableCell(row, column, peak)))]);
  const heads = columns.map(([, text, , kind = ""]) =>
    html("th", {class: kind, scope: "col"}, html("button", {}, text)));
  const body = html("tbody", {}), grid = html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
  const scroll = html("div", {class: "scroll"}, grid);
  const filter = hasFilter && html("input", {type: "search", placeholder: "Filter by name",
    "aria-label": `Filter ${title.toLowerCase()} by name`});
  const matches = html("p", {class: "note matches", "aria-live": "polite"});
  const unprinted = html("p", {class: "note printed"});
  const mark = (name, has) => [heads, ...lines.map(([, line]) => [...line.cells])]
    .forEach(cells => cells.forEach((cell, i) => cell.classList.toggle(name, has(i))));

  function refill() {
    const text = filter ? filter.value.trim().toLowerCase() : "";
    const shown = lines.filter(([row]) => !text || row.path?.toLowerCase().includes(text));
    body.replaceChildren(...shown.map(([, line]) => line));
    scroll.scrollTop = 0;
    matches.textContent = text && `${count(shown.length)} of these ${count(rows.length)} have ` +
      `“${filter.value.trim()}” in their path.` +
      (rows.length < report[id === "files" ? "file_count" : "directory_count"]
        ? " For those that the page leaves out, use report --path." : "");
    unprinted.textContent = shown.length > ROWS_PRINTED
      ? `and ${plural(shown.length - ROWS_PRINTED, "more row")}` : "";
  }

  columns.forEach(([name], at) => heads[at].onclick = () => {
    const before = heads[at].getAttribute("aria-sort");
    const isCounted = rows.some(row => typeof row[name] === "number") && columns[at][2] !== String;
    const natural = isCounted && !name.endsWith("_us") ? "descending" : "ascending";
    const order = !before ? natural : before === "ascending" ? "descending" : "ascending";
    const lacks = row => (row[name] ?? "") === "";
    heads.forEach(other => other.removeAttribute("aria-sort"));
    heads[at].setAttribute("aria-sort", order);
    lines.sort(([a], [b]) =>
      lacks(a) - lacks(b) || (order === "ascending" ? 1 : -1) * compare(a[name], b[name]));
    mark("sorted", i => i === at);
    refill();
  });
  mark("name", i => i === 0 || (i === 1 && NAMES.includes(columns[1][0])));
  heads[Math.max(columns.findIndex(([name]) => name === first), 0)].onclick();
  if (filter)
    filter.oninput = refill;
  const observer = new ResizeObserver(() => pinColumns(grid));
  [scroll, ...heads.slice(0, 2)].forEach(part => observer.observe(part));

  return section(id, title, remark, filter, matches, scroll, unprinted);
}

function runsSection() {
  const rows = list("runs").map(run => ({...run, name: run.label || run.command_text || "–",
    command_text: run.label ? run.command_text : "", length_ns: (run.end_us - run.start_us) * 1000}));
  const ending = (text, run) => html("span", {class: run.failed ? "failed" : ""}, text);

  return rows.length > 1 && table("runs", "Runs", rows, cutRemark("runs"), [["name", "Run", String, "path"],
    ["command_text", "Command", String, "path"], ["ending", "End", ending, "text"], words("job", "Job"),
    instant("start_us", "From"), ["length_ns", "Length", duration], ...TOTALS.slice(0, 3),
    ...BANDWIDTHS, TIME], "start_us");
}

const PHASE = ["name", "Phase", (text, phase) => phase.requests
  ? button(text, () => visit(phase.start_us, phase.end_us), {class: "link", title: "Zoom to it"})
  : text, "path"];

function phasesSection() {
  const mainRates = (_, {main_ops, ops}) =>
    main_ops.map(op => html("div", {}, `${op} ${perSecond(ops[op].per_s)}`));
  const rows = list("phases").map(phase => ({...phase, length_ns: (phase.end_us - phase.start_us) * 1000,
    per_s: phase.ops?.[phase.main_ops?.[0]]?.per_s}));
  const source = report.phases_by === "activity" ? "told apart by what the job did"
    : "from each mark to the next";

  return table("phases", "Phases", rows,
    [source, "each rate is over its own time", cutRemark("phases")].filter(Boolean).join("; "),
    [PHASE, instant("start_us", "From"), ["length_ns", "Length", duration], ...BANDWIDTHS,
      ["per_s", "Operations", mainRates], ...TOTALS], "start_us");
}

function phaseOpsSection() {
  const rows = list("phases").flatMap(({name, requests, start_us, end_us, ops = {}}) =>
    Object.entries(ops).map(([op, figures]) => ({name, requests, start_us, end_us, op, ...figures})))
    .sort((a, b) => b.count - a.count);

  return table("phase-ops", "Operations by phase", rows.slice(0, MOST_ROWS),
    rows.length > MOST_ROWS ? `the ${count(MOST_ROWS)} most frequent of ${count(rows.length)}` : "",
    [PHASE, words("op", "Operation"), instant("start_us", "From"), ["count", "Count", count],
      ["per_s", "Rate", perSecond]], "start_us");
}

// Side by side, if both are there.
function pair(...cards) {
  if (cards.every(Boolean))
    cards.forEach(card => card.classList.add("half"));
  return cards;
}

function lookupTables() {
  const {by_name: names, by_directory: directories, count: all, dur_ns, name_count, directory_count} =
    report.failed_lookups ?? {};
  const lookups = (id, title, rows, number, column) => table(id, title, rows,
    `${count(all)} in ${duration(dur_ns)}` +
      (rows.length < number ? `; the ${rows.length} of ${count(number)} that failed most often` : ""),
    [column, ["count", "Count", count], TIME], "count");

  return all && pair(
    lookups("failed-names", "Failed lookups by name", names, name_count, ["name", "Name", String, "path"]),
    lookups("failed-directories", "Failed lookups by directory", directories, directory_count, PATH));
}

function tableSections() {
  const ops = Object.entries(report.ops ?? {}).map(([op, figures]) => ({...figures, op}));
  const listed = (name, title, columns) =>
    table(name, title, list(name), cutRemark(name), columns, "dur_ns");
  // The report ranks these by --sort.
  const by = report.sort;
  const ranked = (name, title, all, before, after, remark) => table(name, title,
    list(name).map(row => by === "bytes" ? {...row, bytes: row.bytes_read + row.bytes_written} : row),
    [remark, cutRemark(name, all, by)].filter(Boolean).join("; "),
    [...before, ...TOTALS.slice(0, 3), ["bytes", "Moved", bytes], ...after, TIME],
    by === "bytes" || by === "requests" ? by : "dur_ns", before[0] === PATH);
  const slowest = list("slowest").map(row => row.within ? {...row, within: placeOf(row.within)} : row);
  const COMMAND = words("comm", "Command");

  return [
    report.process_count > 1 && ranked("commands", "Commands", report.command_count,
      [COMMAND, ["processes", "Processes", count]], LIFE),
    ranked("processes", "Processes", report.process_count,
      [COMMAND, ["pid", "Process", String], RANK, ...total("hosts") > 1 ? [HOST] : []], LIFE),
    listed("ranks", "Ranks", [RANK, HOST, ...TOTALS, ...SPLIT]),
    total("hosts") > 1 &&
      listed("hosts", "Hosts", [HOST, ["ranks", "Ranks", count], ...TOTALS, ...SPLIT]),
    listed("targets", "OSTs", [words("name", "OST"), words("server", "Server"), ...TOTALS]),
    ranked("files", "Files", report.file_count, [PATH], [["reread_bytes", "Read again", reread]]),
    report.directory_count > 1 && ranked("directories", "Directories", report.directory_count,
      [PATH, ["files", "Files", count]], [], "each with all that lies below it"),
    lookupTables(),
    pair(latencySection(), sizesSection()),
    table("ops", "Operations", ops, "", [words("op", "Operation"), words("cat", "Category"),
      ["count", "Count", count], ["errors", "Errors", count], ["bytes", "Bytes", bytes],
      ["bytes_per_s", "Bandwidth", rate], ["per_s", "Rate", perSecond],
      ["p50_ns", "p50", duration], ["p99_ns", "p99", duration],
      ["max_ns", "Max", duration], TIME], "dur_ns"),
    phaseOpsSection(),
    table("slowest", "Slowest requests", slowest, "", [words("op", "Operation"), PATH,
      ["offset", "Offset", bytes], ["size", "Size", bytes], RANK, ["pid", "Process", String], HOST,
      ["flow", "Flow", String], ["within", "Within", String, "path"],
      instant("ts_us", "Start"), TIME], "dur_ns"),
  ];
}
