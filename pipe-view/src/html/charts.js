"use strict";
// The charts over time. Each draws on a canvas, and leaves on it a function that describes a point.

const data = JSON.parse(document.getElementById("data").textContent);
const CAUSES = ["throttled", "self", "neighbor", "wakeup"];
const color = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const round = number => String(Number(number.toPrecision(3)));

function clock(seconds, decimals = 0) {
  const time = new Date((data.started + seconds) * 1000).toJSON() ?? "";
  return time.slice(11, decimals ? 20 + decimals : 19);
}

function length(seconds) {
  const [amount, unit] = seconds < 0.001 ? [seconds * 1e6, "µs"] : seconds < 1 ? [seconds * 1e3, "ms"] : [seconds, "s"];
  return amount.toFixed(amount < 9.95 ? 1 : 0) + unit;
}

// A cleared canvas with a time axis. Heights run from 0 to `top`.
class Plot {
  constructor(canvas, top) {
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    Object.assign(this, { canvas, top, left: 50, right: width - 2, ceiling: 10, floor: height - 22 });
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    canvas.describe = null;

    const least = data.span / ((this.right - this.left) / 85);
    const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
    const step = steps.find(step => step >= least) ?? Math.ceil(least / 86400) * 86400;
    for (let time = step - (data.started % step); least > 0 && time < data.span; time += step) {
      this.rule(this.x(time), this.floor, 1, 4, "soft");
      if (this.x(time) < width - 26) this.text(clock(time + 0.001), this.x(time), this.floor + 13, "center");
    }
    this.rule(this.left, this.floor, this.right - this.left, 1, "soft");
  }

  x(time) { return this.left + Math.min(time / data.span, 1) * (this.right - this.left); }
  y(height) { return this.floor - (height / this.top) * (this.floor - this.ceiling); }

  rule(x, y, width, height, tone) {
    this.pen.fillStyle = color(tone);
    this.pen.fillRect(Math.round(x), Math.round(y), width, height);
  }

  text(text, x, y, textAlign, tone = "soft") {
    Object.assign(this.pen, { textAlign, textBaseline: "middle", lineWidth: 4, lineJoin: "round" });
    Object.assign(this.pen, { fillStyle: color(tone), strokeStyle: color("panel") });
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
  box(from, to, low, high, fillStyle, globalAlpha = 1) {
    const snap = position => Math.round(position * devicePixelRatio) / devicePixelRatio;
    const [x, y] = [snap(this.x(from)), snap(this.y(high))];
    Object.assign(this.pen, { fillStyle, globalAlpha });
    this.pen.fillRect(x, y, Math.max(snap(this.x(to)) - x, 1 / devicePixelRatio), snap(this.y(low)) - y);
    this.pen.globalAlpha = 1;
  }

  none(text) { this.text(text, (this.left + this.right) / 2, this.y(this.top / 2), "center"); }

  // `describe` gets the index of the cell under the pointer, and the height.
  onHover(track, width, describe) {
    this.canvas.describe = (x, y) => {
      if (x < this.left || y > this.floor || y < this.ceiling) return null;
      const time = ((x - this.left) / (this.right - this.left)) * data.span;
      const index = Math.floor((time - track.offset) / width);
      const from = track.offset + index * width;
      const decimals = width < 10 && width % 1 ? 1 : 0;
      const height = ((this.floor - y) / (this.floor - this.ceiling)) * this.top;
      return `${clock(from, decimals)} to ${clock(from + width, decimals)} UTC\n${describe(index, height)}`;
    };
  }
}

function heatmap(canvas, track, columns, tone, noun) {
  if (!columns.length) return new Plot(canvas, 1).none(`No ${noun}s`);
  const highest = Math.min(Math.max(...columns.map(([, low, counts]) => low + counts.length)) + 1, data.bands.length);
  const lowest = Math.max(Math.min(highest - 8, ...columns.map(([, low]) => low)), 0);
  const most = Math.max(...columns.flatMap(([, , counts]) => counts));
  const plot = new Plot(canvas, highest - lowest);
  const every = Math.ceil(plot.top / 6);
  for (let band = highest - 1; band >= lowest; band -= every) plot.grid(band + 1 - lowest, data.bands[band]);

  const fill = color(tone);
  for (const [index, low, counts] of columns) {
    const from = track.offset + index * track.columnWidth;
    counts.forEach((count, above) => {
      const height = low + above - lowest;
      const strength = 0.16 + (0.84 * Math.log(count)) / Math.log(most + 1);
      if (count) plot.box(from, from + track.columnWidth, height, height + 1, fill, strength);
    });
  }
  plot.onHover(track, track.columnWidth, (index, height) => {
    const band = Math.min(lowest + Math.floor(height), highest - 1);
    const [, low, counts] = columns.find(column => column[0] === index) ?? [0, 0, []];
    const count = counts[band - low] ?? 0;
    const above = band ? `of ${data.bands[band - 1]}` : "up";
    const range = band === data.bands.length - 1 ? `${above} or more` : `${above} to ${data.bands[band]}`;
    return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"} ${range}`;
  });
}

function cpuChart(canvas, track, request) {
  const { cpu, limits, offset, pointWidth } = track;
  const tallest = Math.max(0.01, request ?? 0, ...cpu.map(point => point[3] / 1000), ...limits.map(([, cores]) => cores));
  const plot = new Plot(canvas, tallest * 1.15);
  plot.numberedGrid();
  const fill = color("heat");
  for (const [index, , mean, most] of cpu) {
    const from = offset + index * pointWidth;
    plot.box(from, from + pointWidth, 0, mean / 1000, fill, 0.6);
    plot.box(from, from + pointWidth, mean / 1000, most / 1000, fill, 0.22);
  }
  if (request) {
    for (let x = plot.left; x < plot.right - 4; x += 8) plot.rule(x, plot.y(request), 4, 1, "ink");
    plot.text(`request ${round(request)}`, plot.left + 6, plot.y(request) - 8, "left", "ink");
  }
  limits.forEach(([index, cores], position) => {
    if (cores === null) return;
    const next = limits[position + 1];
    const from = plot.x(position ? offset + index * pointWidth : 0);
    const to = plot.x(next ? offset + next[0] * pointWidth : data.span);
    plot.rule(from, plot.y(cores) - 1, to - from, 2, "throttled");
    if (to - from > 60) plot.text(`limit ${round(cores)}`, to - 4, plot.y(cores) - 9, "right", "throttled");
  });
  plot.onHover(track, pointWidth, index => {
    const [least, mean, most] = (cpu.find(point => point[0] === index) ?? [0, 0, 0, 0]).slice(1).map(n => round(n / 1000));
    return pointWidth > 0.1 ? `${mean} cores on average; ${least} to ${most} in 100 ms` : `${mean} cores`;
  });
}

function causeChart(canvas, track) {
  const totals = track.causes.map(([, parts]) => parts.reduce((sum, part) => sum + part) / 1000);
  const plot = new Plot(canvas, Math.max(0.01, ...totals) * 1.15);
  plot.numberedGrid();
  const fills = CAUSES.map(color);
  for (const [index, parts] of track.causes) {
    const from = track.offset + index * track.columnWidth;
    parts.reduce((low, part, cause) => {
      plot.box(from, from + track.columnWidth, low, low + part / 1000, fills[cause], 0.85);
      return low + part / 1000;
    }, 0);
  }
  plot.onHover(track, track.columnWidth, index => {
    const [, parts] = track.causes.find(column => column[0] === index) ?? [0, [0, 0, 0, 0]];
    return CAUSES.map((cause, at) => `${cause} ${round(parts[at] / 1000)}`).join("\n");
  });
}
