// The interval of time that every chart over time shows, and the ways to change it.

const totalSeries = Object.fromEntries(
  Object.entries(data.series).map(([name, text]) => [name, series(text)]));
const FINEST_US = data.axis.length_us / totalSeries.data.length;
const SHORTEST_US = Math.min(Math.max(16 * FINEST_US, 20), data.axis.length_us);

const view = {from: FIRST_US, to: LAST_US, earlier: []};
const viewLength = () => view.to - view.from;
const isZoomed = () => viewLength() < data.axis.length_us * (1 - 1e-9);
const fractionOf = us => (us - view.from) / viewLength();
const timeAt = fraction => view.from + fraction * viewLength();

// The steps in which the view shows a chart that has COLUMNS for the whole run.
class Steps {
  constructor(columns) {
    const columnUs = data.axis.length_us / columns;
    const shown = viewLength() / columnUs / data.axis.columns;
    this.joined = 2 ** Math.max(Math.round(Math.log2(shown)), 0);
    this.us = this.joined * columnUs;
    this.first = Math.max(Math.floor((view.from - FIRST_US) / this.us + 1e-6), 0);
    this.count = Math.min(Math.ceil((view.to - FIRST_US) / this.us - 1e-6), columns / this.joined) -
      this.first;
  }

  time(i) { return FIRST_US + (this.first + i) * this.us; }

  at(fraction) {
    const i = Math.floor((timeAt(fraction) - this.time(0)) / this.us);
    return Math.min(Math.max(i, 0), this.count - 1);
  }

  // The part of the plot that LENGTH steps from the Ith take.
  area(i, top = 0, height = 1, length = 1) {
    const left = Math.max(fractionOf(this.time(i)), 0);
    return [left, top, Math.max(Math.min(fractionOf(this.time(i + length)), 1) - left, 0), height];
  }

  sums(values) {
    return Array.from({length: this.count}, (_, i) =>
      sum(values.slice((this.first + i) * this.joined, (this.first + i + 1) * this.joined)));
  }

  period(i) { return `${moment(this.time(i), this.us)} to ${moment(this.time(i + 1), this.us)}`; }
}

const zoomState = html("p", {id: "zoom-state", "aria-live": "polite"});
const zoomActions = [
  {id: "earlier", text: "←", name: "Earlier", keys: ["ArrowLeft"], act: () => pan(-0.25),
   can: () => view.from > FIRST_US},
  {id: "later", text: "→", name: "Later", keys: ["ArrowRight"], act: () => pan(0.25),
   can: () => isZoomed() && view.to < LAST_US - FINEST_US / 100},
  {id: "in", text: "+", name: "Zoom in", keys: ["+", "="], can: () => viewLength() > SHORTEST_US * 1.01,
   act: () => zoomTo(timeAt(0.25), timeAt(0.75))},
  {id: "out", text: "−", name: "Zoom out", keys: ["-"], can: isZoomed,
   act: () => zoomTo(timeAt(-0.5), timeAt(1.5))},
  {id: "back", text: "Back", name: "Back", keys: ["Backspace"], can: () => view.earlier.length > 0,
   act: () => history.state ? history.back() : show(...view.earlier.pop())},
  {id: "all", text: "Whole run", name: "Whole run", keys: ["Escape", "0"], can: isZoomed,
   act: () => zoomTo(FIRST_US, LAST_US)},
];

const seconds = us => +(Math.max(us, 0) / 1e6).toFixed(digitsFor(viewLength() / 1000));

function show(from, to) {
  const length = Math.min(Math.max(to - from, SHORTEST_US), data.axis.length_us);
  view.from = Math.max(Math.min((from + to - length) / 2, LAST_US - length), FIRST_US);
  view.to = view.from + length;

  const step = length / data.axis.columns;
  zoomState.textContent = !isZoomed() ? "Drag over a chart to zoom them all"
    : `Showing ${moment(view.from, step)} to ${moment(view.to, step)}: ` +
      `${duration(length * 1000)} of ${duration(data.axis.length_us * 1000)}. Tables are not zoomed.`;
  document.body.classList.toggle("zoomed", isZoomed());
  document.getElementById("unzoomed").textContent = "The zoom is only for the charts over time. The " +
    `totals and the tables are still the whole ${list("partial").length ? "report" : "run"}'s. For ` +
    `those of this stretch, use report --from ${seconds(view.from)}s --to ${seconds(view.to)}s.`;
  // Not disabled outright, which would take the keyboard's focus away.
  for (const action of zoomActions)
    action.button.setAttribute("aria-disabled", !action.can());
  document.querySelectorAll("#time .chart").forEach(holder => holder.drawnWidth && holder.redraw());
}

function zoomTo(from, to) {
  remember("replaceState");
  view.earlier.push([view.from, view.to]);
  show(from, to);
  remember("pushState");
}

function pan(part) {
  show(timeAt(part), timeAt(1 + part));
  remember("replaceState");
}

// The view is kept in the browser's history, and in the address for whoever is sent that.
function remember(how) {
  try {
    history[how](view, "", isZoomed() ? `#${seconds(view.from)}s-${seconds(view.to)}s` : "#all");
  } catch {
    // A frame in a sandbox, as a notebook has, may keep no history.
  }
}

function showAddress() {
  const [, from, to] = location.hash.match(/^#(\d+\.?\d*)s-(\d+\.?\d*)s$/)?.map(s => s * 1e6) ?? [];
  view.earlier = history.state?.earlier ?? [];
  if (history.state)
    show(history.state.from, history.state.to);
  else if (from < to && to < Infinity)
    show(from, to);
  else
    show(location.hash === "#all" ? FIRST_US : workStart(), LAST_US);
}

// For a button elsewhere on the page. The times are those of the report.
function visit(startUs, endUs, margin = 0) {
  const extra = (endUs - startUs) * margin;
  zoomTo(Math.max(since(startUs) - extra, FIRST_US), Math.min(since(endUs) + extra, LAST_US));
  document.getElementById("time")?.scrollIntoView();
  document.querySelector("#time .chart")?.focus({preventScroll: true});
}

// Where the work starts, if only a few stray requests and a long pause come before it.
function workStart() {
  const {data: moved, sync, meta} = totalSeries;
  const counts = meta.map((number, i) => number + moved[i] + sync[i]);
  const stray = Math.min(sum(counts) / 100, 50);
  let column = 0;
  for (let seen = 0; column < counts.length && !moved[column]; column++)
    if ((seen += counts[column]) > stray)
      break;

  const us = FIRST_US + column * FINEST_US, before = record => record.start_us - report.origin_us < us;
  const waited = sum(list("slowest").filter(request => since(request.ts_us) < us - FINEST_US)
    .map(request => request.dur_ns / 1000));
  const isIdle = column > counts.length / 4 && column < counts.length &&
    waited < (us - FIRST_US) / 20 && ![...list("incidents"), ...list("spans")].some(before) &&
    !total("timeouts") && !total("blocked");
  return isIdle ? us - (LAST_US - us) / 50 : FIRST_US;
}

function timeSections(...sections) {
  for (const action of zoomActions)
    action.button = button(action.text, () => action.can() && action.act(),
      {id: `zoom-${action.id}`, "aria-label": action.name, title: `${action.name} (${action.keys[0]})`});
  const bar = html("div", {id: "zoom", role: "group", "aria-label": "Zoom"}, zoomState,
    html("span", {}, zoomActions.map(action => action.button)));
  if (!sections.some(Boolean))
    return null;

  addEventListener("popstate", showAddress);
  addEventListener("keydown", press => {
    const action = zoomActions.find(each => each.keys.includes(press.key));
    if (!action?.can() || press.ctrlKey || press.metaKey || press.altKey ||
        press.target.closest("input, select, .scroll, table"))
      return;
    press.preventDefault();
    tip.hidden = true;
    action.act();
  });
  return html("div", {id: "time"}, bar, sections);
}
