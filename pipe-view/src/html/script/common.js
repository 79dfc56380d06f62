"use strict";
// The page's data and state, and small helpers. Names are only ever set as text, never as markup.

const find = selector => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const CAUSES = ["throttled", "self", "neighbor", "wakeup"];

// What the reader chose. The address holds it too. `row` is a position in `data.rows`, or -1.
const state = { row: 0, filter: "", sort: "", from: 0, to: data.span };

const round = number => String(Number(number.toPrecision(3)));
const sum = numbers => numbers.reduce((total, number) => total + number, 0);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const isZoomed = () => state.from > 0 || state.to < data.span;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// RFC 3339, of so many seconds into the run.
function timestamp(seconds, decimals = 0) {
  const step = 1000 / 10 ** decimals;
  const time = new Date(Math.round(((data.started + seconds) * 1000) / step) * step).toJSON() ?? "";
  return `${time.slice(0, decimals ? 20 + decimals : 19)}Z`;
}

const clock = (seconds, decimals) => timestamp(seconds, decimals).slice(11, -1);

function length(seconds) {
  const [amount, unit] = seconds < 0.0009995 ? [seconds * 1e6, "µs"] : seconds < 0.9995 ? [seconds * 1e3, "ms"] : [seconds, "s"];
  return seconds ? amount.toFixed(amount < 9.95 ? 1 : 0) + unit : "0";
}
