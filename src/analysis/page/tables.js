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
const instant = (name, title) => [name, title, us => moment(since(us))];

function compare(a, b) {
  if (typeof a === "string" || typeof b === "string")
    return `${a ?? ""}`.localeCompare(b ?? "", "en", {numeric: true});
  return (a ?? -1) - (b ?? -1);
}

function tableCell(row, [name, , format, kind = ""], peak) {
  const value = row[name] ?? null;
  const idle = value === 0 && (name === "errors" || name.startsWith("bytes"));
  const cell = html("td", {class: kind}, value === null || idle ? "–" : format(value));
  if (typeof value === "number")
    cell.title = count(value) + (name.endsWith("_ns") ? " ns" : name.endsWith("_us") ? " µs" : "");
  if (kind === "share")
    cell.style.setProperty("--share", percent(value, peak));
  return cell;
}

function table(id, title, rows, all, wanted, first) {
  if (!rows.length)
    return null;

  const columns = wanted.filter(([name]) => rows.some(row => name in row));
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

  const remark = all > rows.length ? `${count(rows.length)} of ${count(all)}` : "";
  return section(id, title, remark, null, html("div", {class: "scroll"},
    html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
}

function tableSections() {
  const ops = Object.entries(report.ops ?? {}).map(([op, figures]) => ({...figures, op}));
  const listed = (name, title, columns, first) =>
    table(name, title, list(name), total(name), columns, first);

  return [
    listed("phases", "Phases", [words("name", "Phase"), instant("start_us", "From"),
      instant("end_us", "To"), ...TOTALS], "start_us"),
    table("ops", "Operations", ops, 0, [words("op", "Operation"), words("cat", "Category"),
      ["count", "Count", count], ["errors", "Errors", count], ["bytes", "Bytes", bytes],
      ["bytes_per_s", "Bandwidth", rate], ["p50_ns", "p50", duration], ["p99_ns", "p99", duration],
      ["max_ns", "Max", duration], TIME], "dur_ns"),
    listed("slowest", "Slowest requests", [words("op", "Operation"), PATH,
      ["offset", "Offset", bytes], ["size", "Size", bytes], RANK, ["pid", "Process", String], HOST,
      ["flow", "Flow", String], ["within", "Within", placeOf, "path"],
      instant("ts_us", "Start"), TIME], "dur_ns"),
    table("files", "Files", list("files"), report.file_count, [PATH, ...TOTALS], "dur_ns"),
    listed("ranks", "Ranks", [RANK, HOST, ...TOTALS, ...SPLIT], "dur_ns"),
    total("hosts") > 1 &&
      listed("hosts", "Hosts", [HOST, ["ranks", "Ranks", count], ...TOTALS, ...SPLIT], "dur_ns"),
  ];
}
