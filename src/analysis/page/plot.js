// What all charts share: a frame, axes, timeouts and marks, and the tooltip.

const SPAN_US = data.axis.step_us * data.axis.columns;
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
    return data.axis[name].flatMap((number, column) => number ? [{
      tone, us: columnTime(column + 0.5), label: noun, text: plural(number, noun),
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
].filter(event => event.us >= FIRST_US - 1 && event.us <= FIRST_US + SPAN_US + 1);

// Positions are fractions of the plotting area: x from the left, y from the top.
class Plot {
  constructor(title, width, height, left) {
    Object.assign(this, {left, top: 20, width: Math.max(width - left - 14, 1), height});
    this.root = svg("svg", {width, height: height + 42, role: "img", "aria-label": title});
    this.events = [];
  }

  x(fraction) { return this.left + Math.min(Math.max(fraction, 0), 1) * this.width; }
  y(fraction) { return this.top + fraction * this.height; }
  time(us) { return this.x((us - FIRST_US) / SPAN_US); }
  add(tag, attributes, ...text) { return this.root.appendChild(svg(tag, attributes, text)); }

  place([x, y, width, height]) {
    return {x: this.x(x), y: this.y(y), width: width * this.width, height: height * this.height};
  }

  box(kind, area, more = {}) { return this.add("rect", {class: kind, ...this.place(area), ...more}); }

  yLabel(fraction, text) {
    this.add("text", {x: this.left - 8, y: this.y(fraction) + 4, "text-anchor": "end"}, text);
  }

  xLabel(fraction, text) {
    const anchor = (1 - fraction) * this.width < 12 ? "end" : "middle";
    this.add("text", {x: this.x(fraction), y: this.y(1) + 17, "text-anchor": anchor}, text);
  }

  valueAxis(top, format, binary) {
    for (const value of ticks(top, this.height / 30, binary)) {
      const y = this.y(1 - value / top);
      this.add("line", {class: "grid", x1: this.x(0), x2: this.x(1), y1: y, y2: y});
      this.yLabel(1 - value / top, value ? format(value) : "0");
    }
  }

  timeAxis(hasStrip = true) {
    this.hasStrip = hasStrip;
    if (hasStrip)
      drawSpanStrip(this);
    const [, step = SPAN_US] = ticks(SPAN_US, this.width / 64);
    const digits = Math.max(0, 6 - Math.floor(Math.log10(step)));
    for (let i = Math.ceil(FIRST_US / step); i * step <= FIRST_US + SPAN_US; i++)
      this.xLabel((i * step - FIRST_US) / SPAN_US, `${(i * step / 1e6).toFixed(digits)} s`);

    this.events = events.map(event => ({...event, x: this.time(event.us)}));
    const drawn = [], labelled = [];
    let waits = "";
    for (const {tone, x, label, us, began = us} of this.events) {
      if (drawn.some(other => other.tone === tone && Math.abs(other.x - x) < 4))
        continue;
      drawn.push({tone, x});
      waits += `M${x} ${this.y(0)}v${this.height}H${this.time(began)}V${this.y(0)}z`;
      const width = 7 * label.length + 8;
      const from = x + width > this.x(1) ? x - width : x;
      const free = labelled.every(([start, end]) => from > end + 6 || from + width + 6 < start);
      if (free)
        labelled.push([from, from + width]);
      this.add("g", {class: `event ${tone}`},
        svg("line", {x1: x, x2: x, y1: 14, y2: this.y(1)}),
        svg("path", {class: "fill", d: `M${x - 4.5} 6h9l-4.5 8z`}),
        free && svg("text", from < x ? {x: x - 8, y: 13, "text-anchor": "end"} : {x: x + 8, y: 13},
          label));
    }
    // One path, so that waits which overlap are no darker than one.
    this.add("path", {class: "wait", d: waits});
  }

  // PROBE takes a position and gives {area, lines}: what to highlight, and what to say.
  hover(probe) {
    const cursor = this.box("cursor", [0, 0, 0, 0]);
    const inside = fraction => Math.min(Math.max(fraction, 0), 0.999999);
    this.root.onpointermove = pointer => {
      const frame = this.root.getBoundingClientRect();
      const x = pointer.clientX - frame.left, y = pointer.clientY - frame.top;
      const {area, lines} = probe(inside((x - this.left) / this.width),
        inside((y - this.top) / this.height));
      const near = this.events.filter(event => Math.abs(event.x - x) < 6);
      fill(cursor, this.place(area), []);
      const spans = this.hasStrip ? stripLines(inside((x - this.left) / this.width)) : [];
      showTip(pointer, [...lines, ...spans,
        ...near.slice(0, 3).map(event => key(event.tone, event.text)),
        near.length > 3 && `and ${count(near.length - 3)} more`]);
    };
    this.root.onpointerleave = () => {
      tip.hidden = true;
      cursor.setAttribute("width", 0);
    };
    return this.root;
  }
}

// An element that shows DRAW(width), and draws again when its width changes or on redraw().
function chart(draw) {
  const holder = html("div", {class: "chart"});
  holder.redraw = () => {
    holder.drawnWidth = holder.clientWidth;
    holder.replaceChildren(draw(holder.drawnWidth));
  };
  return holder;
}

function drawCharts() {
  for (const holder of document.querySelectorAll(".chart"))
    if (holder.drawnWidth !== holder.clientWidth)
      holder.redraw();
}
