// Sortable tables. A column is [key, title, format, class]; those that no row has are left out.

const words = (name, title) => [name, title, String, "text"];
const PATH = ["path", "Path", String, "path"];
const RANK = ["rank", "Rank", String];
const HOST = words("host", "Host");
const TIME = ["dur_ns", "Time", duration, "share"];
const TOTALS = [["requests", "Requests", count], ["bytes_written", "Written", bytes],
  ["bytes_read", "Read", bytes], TIME];
const SPLIT = [["data_ns", "In data", duration], ["sync_ns", "In sync", duration],
  ["meta_ns", "In metadata", duration]];
const reread = (size, {reread_is_estimate}) => (reread_is_estimate ? "about " : "") + bytes(size);
const LIFE = [["life_ns", "Life", duration], ["io_share", "In requests", share]];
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
  const cell = html("td", {class: kind}, value === null || idle ? "–" : format(value, row));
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

function table(id, title, rows, remark, wanted, first) {
  if (!rows.length)
    return null;

  const columns = wanted.filter(([name]) => rows.some(row =>
    name in row && (row[name] !== 0 || !name.includes("bytes"))));
  const peak = largest(rows.map(row => row.dur_ns ?? 0));
  const lines = rows.map(row =>
    [row, html("tr", {}, columns.map(column => tableCell(row, column, peak)))]);
  const body = html("tbody", {});
  const heads = columns.map(([name, text, format, kind = ""]) => {
    const head = html("th", {class: kind, scope: "col"}, html("button", {}, text));
    const natural = format === String || name.endsWith("_us") ? "ascending" : "descending";
    head.onclick = () => {
      const before = head.getAttribute("aria-sort");
      const order = !before ? natural : before === "ascending" ? "descending" : "ascending";
      heads.forEach(other => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", order);
      lines.sort(([a], [b]) => (order === "ascending" ? 1 : -1) * compare(a[name], b[name]));
      body.replaceChildren(...lines.map(([, line]) => line));
    };
    return head;
  });
  heads[Math.max(columns.findIndex(([name]) => name === first), 0)].onclick();

  const unprinted = rows.length - ROWS_PRINTED;
  return section(id, title, remark, null, html("div", {class: "scroll"},
    html("table", {}, html("thead", {}, html("tr", {}, heads)), body)),
  unprinted > 0 && html("p", {class: "note printed"}, `and ${plural(unprinted, "more row")}`));
}

function phasesSection() {
  const name = (text, phase) => phase.requests
    ? button(text, () => visit(phase.start_us, phase.end_us), {class: "link", title: "Zoom to it"})
    : text;
  const rows = list("phases").map(phase =>
    ({...phase, length_ns: (phase.end_us - phase.start_us) * 1000}));
  const source = report.phases_by === "activity" ? "told apart by what the job did"
    : "from each mark to the next; rates are for the time from its first request to its last";
  const remark = [source, cutRemark("phases")].filter(Boolean).join("; ");

  return table("phases", "Phases", rows, remark, [["name", "Phase", name, "path"],
    instant("start_us", "From"), ["length_ns", "Length", duration], ...TOTALS.slice(0, 3),
    ["requests_per_s", "Request rate", perSecond], ["write_bytes_per_s", "Writing at", rate],
    ["read_bytes_per_s", "Reading at", rate], TIME], "start_us");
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
    by === "bytes" || by === "requests" ? by : "dur_ns");
  const COMMAND = words("comm", "Command");

  return [
    report.process_count > 1 && ranked("commands", "Commands", report.command_count,
      [COMMAND, ["processes", "Processes", count]], LIFE),
    ranked("processes", "Processes", report.process_count,
      [COMMAND, ["pid", "Process", String], RANK, ...total("hosts") > 1 ? [HOST] : []], LIFE),
    listed("ranks", "Ranks", [RANK, HOST, ...TOTALS, ...SPLIT]),
    total("hosts") > 1 &&
      listed("hosts", "Hosts", [HOST, ["ranks", "Ranks", count], ...TOTALS, ...SPLIT]),
    ranked("files", "Files", report.file_count, [PATH], [["reread_bytes", "Read again", reread]]),
    report.directory_count > 1 && ranked("directories", "Directories", report.directory_count,
      [PATH, ["files", "Files", count]], [], "each with all that lies below it"),
    lookupTables(),
    pair(latencySection(), sizesSection()),
    table("ops", "Operations", ops, "", [words("op", "Operation"), words("cat", "Category"),
      ["count", "Count", count], ["errors", "Errors", count], ["bytes", "Bytes", bytes],
      ["bytes_per_s", "Bandwidth", rate], ["p50_ns", "p50", duration], ["p99_ns", "p99", duration],
      ["max_ns", "Max", duration], TIME], "dur_ns"),
    table("slowest", "Slowest requests", list("slowest"), "", [words("op", "Operation"), PATH,
      ["offset", "Offset", bytes], ["size", "Size", bytes], RANK, ["pid", "Process", String], HOST,
      ["flow", "Flow", String], ["within", "Within", placeOf, "path"],
      instant("ts_us", "Start"), TIME], "dur_ns"),
  ];
}
