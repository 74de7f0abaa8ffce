// What the charts of any page share: a frame, its axes, the tooltip, and their width.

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

// Positions are fractions of the plotting area: x from the left, y from the top.
class Frame {
  constructor(title, width, height, left) {
    Object.assign(this, {left, top: 20, width: Math.max(width - left - 14, 1), height});
    this.root = svg("svg", {width, role: "img", "aria-label": title});
    this.setFoot(22);
  }

  // With a view box, it shrinks to fit paper.
  setFoot(foot) {
    const height = this.top + this.height + foot;
    fill(this.root, {height, viewBox: `0 0 ${this.root.getAttribute("width")} ${height}`}, []);
  }

  x(fraction) { return this.left + Math.min(Math.max(fraction, 0), 1) * this.width; }
  y(fraction) { return this.top + fraction * this.height; }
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
      const {area, lines} = probe(...this.position(pointer));
      fill(cursor, this.place(area), []);
      showTip(pointer, lines);
    };
    this.root.onpointerleave = () => {
      tip.hidden = true;
      cursor.setAttribute("width", 0);
    };
    return this.root;
  }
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
