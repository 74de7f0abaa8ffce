// What all charts share: a frame, axes, timeouts and marks, and the tooltip.

const HAS_CLOCK = total("incidents") + total("timeouts") + total("blocked") > 0 ||
  data.axis.length_us > 600e6;
const tip = document.getElementById("tip");

function showTip(pointer, lines) {
  tip.replaceChildren(...lines.filter(Boolean).map(line => html("div", {}, line)));
  tip.hidden = false;
  const fits = pointer.clientX + tip.offsetWidth + 30 < innerWidth;
  const left = pointer.clientX + (fits ? 14 : -14 - tip.offsetWidth);
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${Math.min(pointer.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

// Round values from 0 to TOP, at most about WANTED of them. BINARY suits bytes.
function ticks(top, wanted, binary) {
  const rough = Math.max(top / wanted, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = binary ? 2 ** Math.round(Math.log2(rough))
    : [1, 2, 5, 10].map(factor => factor * power).find(size => size >= rough);
  return Array.from({length: Math.floor(top / step) + 1}, (_, i) => i * step);
}

// Where the report's list was cut, the counts by column stand in for it.
function eventsOf(name, tone, noun, label, text) {
  if (total(name) > list(name).length)
    return totalSeries[name].flatMap((number, column) => number ? [{
      tone, us: FIRST_US + (column + 0.5) * FINEST_US, label: noun, text: plural(number, noun),
    }] : []);
  return list(name).map(record => ({
    tone, us: since(record.ts_us) + (record.age_ns ?? 0) / 1000, began: since(record.ts_us),
    label: label(record), text: `${noun}: ${text(record)}`,
  }));
}

const events = [
  ...eventsOf("timeouts", "bad", "timeout", () => "timeout", describe),
  ...eventsOf("blocked", "bad", "blocked thread", () => "blocked", describeBlocked),
  ...eventsOf("marks", "mark", "mark", mark => cut(`${mark.text}`, 24), mark => mark.text),
  ...(report.phases_by === "activity" ? list("phases") : []).map(phase => ({
    tone: "mark", us: since(phase.start_us), until: since(phase.end_us), label: cut(phase.name, 24),
    text: `phase: ${phase.name}`,
  })),
].sort((a, b) => a.us - b.us);

// When requests hung, as pairs of times.
const waits = [...list("incidents").map(({start_us, end_us}) => [since(start_us), since(end_us)]),
  ...events.filter(event => event.began < event.us).map(event => [event.began, event.us])];

// Round times within the view, counted from ZERO.
function timeTicks(wanted, zero) {
  const rough = viewLength() / wanted;
  const [, round = viewLength()] = ticks(viewLength(), Math.max(wanted, 2.5));
  const step = HAS_CLOCK && rough > 10e6 &&
    [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600].find(s => s * 1e6 >= rough) * 1e6 ||
    round;
  const first = view.from + ((zero - view.from) % step + step) % step;
  const length = Math.min(Math.floor((view.to - first) / step) + 1, 50);
  return [step, Array.from({length}, (_, i) => first + i * step)];
}

// Positions are fractions of the plotting area: x from the left, y from the top.
class Plot {
  constructor(title, width, height, left) {
    Object.assign(this, {left, top: 20, width: Math.max(width - left - 14, 1), height});
    this.root = svg("svg", {width, role: "img", "aria-label": title});
    this.events = [];
    this.setFoot(22);
  }

  // With a view box, it shrinks to fit paper.
  setFoot(foot) {
    const height = this.top + this.height + foot;
    fill(this.root, {height, viewBox: `0 0 ${this.root.getAttribute("width")} ${height}`}, []);
  }

  x(fraction) { return this.left + Math.min(Math.max(fraction, 0), 1) * this.width; }
  y(fraction) { return this.top + fraction * this.height; }
  time(us) { return this.x(fractionOf(us)); }
  add(tag, attributes, ...text) { return this.root.appendChild(svg(tag, attributes, text)); }

  place([x, y, width, height]) {
    return {x: this.x(x), y: this.y(y), width: width * this.width, height: height * this.height};
  }

  box(kind, area, more = {}) { return this.add("rect", {class: kind, ...this.place(area), ...more}); }

  yLabel(fraction, text) {
    this.add("text", {x: this.left - 8, y: this.y(fraction) + 4, "text-anchor": "end"}, text);
  }

  xLabel(fraction, text, line = 0) {
    const anchor = (1 - fraction) * this.width + 14 < 3.5 * text.length ? "end" : "middle";
    const x = anchor === "end" ? this.x(1) + 14 : this.x(fraction);
    this.add("text", {class: line ? "clock" : "tick", x, y: this.y(1) + 17 + 14 * line,
      "text-anchor": anchor}, text);
  }

  valueAxis(top, format, binary, bottom = 0) {
    const [, step = top] = ticks(top - bottom, this.height / 30, binary);
    for (let value = Math.ceil(bottom / step) * step; value <= top; value += step) {
      const fraction = (top - value) / (top - bottom), y = this.y(fraction);
      this.add("line", {class: "grid", x1: this.x(0), x2: this.x(1), y1: y, y2: y});
      this.yLabel(fraction, value ? format(value, step) : "0");
    }
  }

  timeLabels() {
    const extra = 7 * digitsFor(viewLength() / 8);
    const [step, times] = timeTicks(this.width / (60 + extra), 0);
    for (const us of times)
      this.xLabel(fractionOf(us), moment(us, step));
    if (!HAS_CLOCK)
      return;

    const [clockStep, clockTimes] =
      timeTicks(this.width / (84 + extra), -report.origin_us - zone.aheadUs);
    for (const us of clockTimes)
      this.xLabel(fractionOf(us), timeOfDay(us, clockStep), 1);
    if (clockTimes.every(us => this.time(us) > this.left + 24 + extra / 2))
      this.add("text", {x: this.left - 8, y: this.y(1) + 31, "text-anchor": "end"}, zone.name);
    this.setFoot(36);
  }

  timeAxis(hasStrip = true) {
    Object.assign(this, {hasStrip, isOverTime: true});
    if (hasStrip)
      drawSpanStrip(this);
    this.timeLabels();

    // One path, so that waits which overlap are no darker than one.
    this.add("path", {class: "wait", d: waits.map(([from, to]) =>
      `M${this.time(to)} ${this.y(0)}v${this.height}H${this.time(from)}V${this.y(0)}z`).join("")});

    this.drawEvents();
  }

  drawEvents() {
    this.events = events.filter(event => event.us >= view.from - 1 && event.us <= view.to + 1)
      .map(event => ({...event, x: this.time(event.us)}));
    const lastX = {};
    const drawn = this.events.filter(({tone, x}) => !(x - lastX[tone] < 4) && (lastX[tone] = x));
    // A label stands right of its line, and ends before the next.
    const fitted = (label, pixels) => pixels >= Math.min(7 * label.length, 42) &&
      cut(label, Math.floor(pixels / 7));

    drawn.forEach(({tone, x, label}, i) => {
      const right = fitted(label, (drawn[i + 1]?.x ?? this.x(1) + 28) - x - 14);
      // Trouble at the very end is named on its left, if no other label is there.
      const left = !right && tone === "bad" && !drawn.slice(0, i).some(other => x - other.x < 170) &&
        drawn.slice(i + 1).every(other => other.x > this.x(1) - 60);
      this.add("g", {class: `event ${tone}`},
        svg("line", {x1: x, x2: x, y1: 14, y2: this.y(1)}),
        svg("path", {class: "fill", d: `M${x - 4.5} 6h9l-4.5 8z`}),
        right && svg("text", {x: x + 8, y: 13}, right),
        left && svg("text", {x: x - 8, y: 13, "text-anchor": "end"}, label));
    });

    // The phase that was under way when the view begins.
    const earlier = events.findLast(event => event.tone === "mark" && event.us < view.from - 1);
    const name = earlier && !(earlier.until < view.from) && total("marks") === list("marks").length &&
      fitted(earlier.label, (drawn[0]?.x ?? this.x(1)) - this.left - (drawn[0]?.tone === "bad" ? 70 : 8));
    if (name)
      this.add("text", {class: "phase mark", x: this.left, y: 13}, name);
  }

  position(pointer) {
    const frame = this.root.getBoundingClientRect();
    const inside = fraction => Math.min(Math.max(fraction, 0), 0.999999);
    return [inside((pointer.clientX - frame.left - this.left) / this.width),
      inside((pointer.clientY - frame.top - this.top) / this.height)];
  }

  // PROBE takes a position and gives {area, lines}: what to highlight, and what to say.
  hover(probe) {
    const cursor = this.box("cursor", [0, 0, 0, 0]);
    this.root.onpointermove = pointer => {
      const [x, y] = this.position(pointer);
      if (this.anchor !== undefined)
        return this.dragTo(pointer, x);

      const {area, lines} = probe(x, y);
      const near = this.events.filter(event => Math.abs(event.x - this.x(x)) < 6);
      fill(cursor, this.place(area), []);
      showTip(pointer, [...lines, ...this.hasStrip ? stripLines(x) : [],
        ...near.slice(0, 3).map(event => key(event.tone, event.text)),
        near.length > 3 && `and ${count(near.length - 3)} more`,
        this.isOverTime && note(`${timeOfDay(timeAt(x), viewLength() / 100)} ${zone.name}`)]);
    };
    this.root.onpointerleave = () => {
      tip.hidden = true;
      cursor.setAttribute("width", 0);
    };
    if (this.isOverTime)
      this.allowDragging();
    return this.root;
  }

  allowDragging() {
    this.selection = this.box("selection", [0, 0, 0, 0]);
    this.root.plot = this;
    this.root.onpointerdown = pointer => {
      if (pointer.button !== 0)
        return;
      [this.anchor] = this.position(pointer);
      this.root.setPointerCapture(pointer.pointerId);
    };
    this.root.onpointercancel = () => this.endDrag();
    this.root.onpointerup = pointer => {
      const [x] = this.position(pointer), anchor = this.anchor ?? x;
      this.endDrag();
      if (Math.abs(x - anchor) * this.width > 4)
        zoomTo(timeAt(Math.min(anchor, x)), timeAt(Math.max(anchor, x)));
    };
  }

  dragTo(pointer, x) {
    const from = Math.min(this.anchor, x), to = Math.max(this.anchor, x), step = viewLength() / 100;
    shadeSelection(from, to);
    showTip(pointer, [`${moment(timeAt(from), step)} to ${moment(timeAt(to), step)}`,
      duration((to - from) * viewLength() * 1000)]);
  }

  endDrag() {
    this.anchor = undefined;
    tip.hidden = true;
    shadeSelection(0, 0);
  }
}

function shadeSelection(from, to) {
  for (const {plot} of document.querySelectorAll("#time svg"))
    fill(plot.selection, plot.place([from, 0, to - from, 1]), []);
}

const PAPER_WIDTH = 660; // within a card, on A4 or Letter
let isOnPaper = false;
const widthFor = holder => !isOnPaper ? holder.clientWidth
  : holder.closest(".multiples")?.childElementCount > 1 ? PAPER_WIDTH / 2 - 10 : PAPER_WIDTH;

// An element that shows DRAW(width), and draws again when its width changes or on redraw().
function chart(draw) {
  const holder = html("div", {class: "chart", tabindex: -1});
  holder.redraw = () => {
    holder.drawnWidth = widthFor(holder);
    holder.replaceChildren(draw(holder.drawnWidth));
  };
  return holder;
}

function drawCharts() {
  for (const holder of document.querySelectorAll(".chart"))
    if (holder.drawnWidth !== widthFor(holder))
      holder.redraw();
}
