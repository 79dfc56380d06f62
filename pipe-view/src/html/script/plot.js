// A chart over time: its axes, and what the mouse, a finger and the keys do on it.

const SHORTEST_ZOOM = Math.min(2, data.span);

// A cleared canvas with a time axis for the zoomed range. Heights run from 0 to `top`.
// `cells` have `from`, `to` and `values`, and `describe` puts one into words.
class Plot {
  constructor(canvas, top, cells, describe) {
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    Object.assign(this, { canvas, width, top, cells, describe, left: 46, right: width - 2, ceiling: 14, floor: height - 22 });
    this.style = getComputedStyle(canvas);
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${this.style.fontFamily}`;
    canvas.plot = this;
    canvas.nextElementSibling.value = "";
    this.mark(0, 0);

    const least = (state.to - state.from) / ((this.right - this.left) / 85);
    const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
    const step = steps.find(step => step >= least) ?? Math.ceil(least / 86400) * 86400;
    for (let time = state.from + step - ((data.started + state.from) % step); least > 0 && time < state.to; time += step) {
      this.rule(this.x(time), this.floor, 1, 4, "soft");
      if (this.x(time) < width - 26) this.text(clock(time), this.x(time), this.floor + 13, "center");
    }
    this.rule(this.left, this.floor, this.right - this.left, 1, "soft");

    for (const [from, to] of data.merged[data.rows[state.row].node]) {
      if (this.x(to) > this.x(from)) this.rule(this.x(from), 0, this.x(to) - this.x(from), this.floor, "wash");
      if (this.x(to) > this.x(from) + 56) this.text("merged", this.x(from) + 4, 7, "left", "soft", "wash");
    }
    for (const [[from, to], cause] of data.rows[state.row].incidents) {
      if (this.x(to) > this.x(from)) this.rule(this.x(from), this.floor + 1, Math.max(this.x(to) - this.x(from), 2), 3, cause);
    }
  }

  color(name) { return this.style.getPropertyValue(`--${name}`); }
  x(time) { return this.left + clamp((time - state.from) / (state.to - state.from), 0, 1) * (this.right - this.left); }
  y(height) { return this.floor - (height / this.top) * (this.floor - this.ceiling); }
  timeAt(x) { return state.from + clamp((x - this.left) / (this.right - this.left), 0, 1) * (state.to - state.from); }

  rule(x, y, width, height, tone) {
    this.pen.fillStyle = this.color(tone);
    this.pen.fillRect(Math.round(x), Math.round(y), width, height);
  }

  text(text, x, y, textAlign, tone = "soft", ground = "panel") {
    Object.assign(this.pen, { textAlign, textBaseline: "middle", lineWidth: 4, lineJoin: "round" });
    Object.assign(this.pen, { fillStyle: this.color(tone), strokeStyle: this.color(ground) });
    this.pen.strokeText(text, x, y);
    this.pen.fillText(text, x, y);
  }

  grid(height, label) {
    if (height > 0) this.rule(this.left, this.y(height), this.right - this.left, 1, "line");
    this.text(label, this.left - 6, this.y(height), "right");
  }

  numberedGrid() {
    const power = 10 ** Math.floor(Math.log10(this.top / 4));
    const step = [1, 2, 5, 10].map(n => n * power).find(step => this.top / step <= 5);
    for (let height = 0; height <= this.top; height += step) this.grid(height, round(height));
  }

  // Snapped to the screen's pixels, so that neighbors neither overlap nor leave a seam.
  box({ from, to }, low, high, fillStyle, globalAlpha) {
    const snap = position => Math.round(position * devicePixelRatio) / devicePixelRatio;
    const [x, y] = [snap(this.x(from)), snap(this.y(high))];
    Object.assign(this.pen, { fillStyle, globalAlpha });
    this.pen.fillRect(x, y, Math.max(snap(this.x(to)) - x, 1 / devicePixelRatio), snap(this.y(low)) - y);
    this.pen.globalAlpha = 1;
  }

  none(text) { this.text(text, (this.left + this.right) / 2, this.y(this.top / 2), "center"); }

  // Shades a stretch of time, without drawing the chart again.
  mark(from, to) {
    const { style } = this.canvas.parentElement;
    style.setProperty("--mark-left", `${this.x(from)}px`);
    style.setProperty("--mark-width", `${to > from ? Math.max(this.x(to) - this.x(from), 2) : 0}px`);
  }

  // Writes the values at a time below the chart.
  read(time) {
    const cell = this.cells.find(cell => cell.from <= time && time < cell.to);
    const { from, to } = cell ?? { from: time, to: time };
    const decimals = to - from < 0.95 ? 1 : 0;
    const merged = data.merged[data.rows[state.row].node].some(([start, end]) => start + 0.5 < to && from < end - 0.5);
    this.cursor = time;
    this.mark(from, to);
    this.canvas.nextElementSibling.value = cell
      ? `${clock(from, decimals)} to ${clock(to, decimals)}${merged ? ", from merged samples" : ""}: ${this.describe(cell, merged)}`
      : `${clock(time)}: none`;
  }

  step(by) {
    const middles = this.cells.map(({ from, to }) => (Math.max(from, state.from) + Math.min(to, state.to)) / 2);
    const at = this.cells.findLastIndex(cell => cell.from <= this.cursor);
    if (middles.length) this.read(middles[clamp(at + by, 0, middles.length - 1)]);
  }
}

// `zoom` gets the range that the reader chose.
function listenOnChart(canvas, zoom) {
  let pressedAt = null;
  const between = x => [pressedAt, x].map(x => canvas.plot.timeAt(x)).sort((a, b) => a - b);
  const isDrag = x => pressedAt !== null && Math.abs(x - pressedAt) > 8;
  canvas.onpointerdown = ({ offsetX, pointerId, button }) => {
    if (button) return;
    pressedAt = offsetX;
    canvas.setPointerCapture(pointerId);
    canvas.plot.read(canvas.plot.timeAt(offsetX));
  };
  canvas.onpointermove = ({ offsetX }) => {
    if (isDrag(offsetX)) canvas.plot.mark(...between(offsetX));
    else canvas.plot.read(canvas.plot.timeAt(offsetX));
  };
  canvas.onpointerup = ({ offsetX }) => {
    if (isDrag(offsetX)) zoom(...between(offsetX));
    pressedAt = null;
  };
  canvas.onpointercancel = () => (pressedAt = null);
  canvas.onkeydown = event => {
    const { plot } = canvas;
    const around = factor => {
      const [middle, half] = [plot.cursor ?? (state.from + state.to) / 2, ((state.to - state.from) * factor) / 2];
      const from = clamp(middle - half, 0, Math.max(data.span - 2 * half, 0));
      zoom(from, from + 2 * half);
      canvas.plot.read(middle);
    };
    const act = {
      ArrowLeft: () => plot.step(-1), ArrowRight: () => plot.step(1),
      PageUp: () => plot.step(-10), PageDown: () => plot.step(10),
      Home: () => plot.step(-Infinity), End: () => plot.step(Infinity),
      "+": () => around(1 / 2), "=": () => around(1 / 2), "-": () => around(2),
      Escape: () => zoom(0, data.span),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
}
