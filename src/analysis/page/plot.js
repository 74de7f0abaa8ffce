// What the report's charts share: the axis of time, timeouts and marks, and dragging.

const HAS_CLOCK = total("incidents") + total("timeouts") + total("blocked") > 0 ||
  data.axis.length_us > 600e6;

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

class Plot extends Frame {
  events = [];

  time(us) { return this.x(fractionOf(us)); }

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

  hover(probe) {
    super.hover((x, y) => {
      const {area, lines} = probe(x, y);
      const near = this.events.filter(event => Math.abs(event.x - this.x(x)) < 6);
      return {area, lines: [...lines, ...this.hasStrip ? stripLines(x) : [],
        ...near.slice(0, 3).map(event => key(event.tone, event.text)),
        near.length > 3 && `and ${count(near.length - 3)} more`,
        this.isOverTime && note(`${timeOfDay(timeAt(x), viewLength() / 100)} ${zone.name}`)]};
    });
    const point = this.root.onpointermove;
    this.root.onpointermove = pointer =>
      this.anchor === undefined ? point(pointer) : this.dragTo(pointer, this.position(pointer)[0]);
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
