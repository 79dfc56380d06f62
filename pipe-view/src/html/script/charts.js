// The four charts of a row. A cell's values are amounts, so that a cell can be divided.

const BANDS = data.bands;
const width = cell => cell.to - cell.from;

// The cells in the zoomed range. Where a second is wide enough to see, the `fine` cells take their
// place within the `coarse` ones, and what is left of those is spread over the rest of their time.
function cellsToDraw(canvas, coarse, fine) {
  const isShown = cell => cell.to > state.from && cell.from < state.to;
  if (state.to - state.from > canvas.clientWidth / 2) return coarse.filter(isShown);
  const rests = coarse.filter(isShown).flatMap(cell => {
    const overlap = part => Math.min(part.to, cell.to) - Math.max(part.from, cell.from);
    const parts = fine.filter(part => overlap(part) > 0);
    if (!parts.length) return [cell];
    const taken = at => sum(parts.map(part => (part.values[at] * overlap(part)) / width(part)));
    const rest = cell.values.map((value, at) => Math.max(value - taken(at), 0));
    const ends = [{ to: cell.from }, ...parts];
    const gaps = ends.map(({ to }, at) => ({ from: to, to: parts[at]?.from ?? cell.to })).filter(gap => width(gap) > 0.09);
    const time = sum(gaps.map(width));
    return gaps.map(gap => ({ ...gap, values: rest.map(value => (value * width(gap)) / time) }));
  });
  return [...rests, ...fine].filter(isShown).sort((a, b) => a.from - b.from);
}

function cellAt(charts, index, cellWidth) {
  const from = charts.offset + index * cellWidth;
  return { from, to: Math.max(Math.min(from + cellWidth, data.span), from + 0.01) };
}

// `valuesOf` gets the waiting of a column or a close-up, and its width.
function waitingCells(canvas, charts, valuesOf) {
  const filled = (cell, waiting) => ({ ...cell, values: valuesOf(waiting, width(cell)) });
  const coarse = charts.columns.map(([index, waiting]) => filled(cellAt(charts, index, charts.columnWidth), waiting));
  const fine = charts.closeUps.map(([from, length, waiting]) => filled({ from, to: from + length }, waiting));
  return cellsToDraw(canvas, coarse, fine.sort((a, b) => a.from - b.from));
}

// `which` is 0 for waits and 1 for episodes.
function heatmap(canvas, charts, which, tone, noun) {
  const cells = waitingCells(canvas, charts, waiting => BANDS.map((_, band) => waiting[which][1][band - waiting[which][0]] ?? 0));
  const describe = ({ values }) => {
    const counts = values.map((count, band) => [Math.round(count), band]).filter(([count]) => count).reverse();
    const bound = band => (band === BANDS.length - 1 ? `over ${BANDS[band - 1]}` : `up to ${BANDS[band]}`);
    const words = ([count, band], at) => `${count.toLocaleString("en")}${at ? "" : ` ${noun}${count > 1 ? "s" : ""}`} ${bound(band)}`;
    return counts.map(words).join(", ") || `no ${noun}s`;
  };
  const used = BANDS.map((_, band) => band).filter(band => cells.some(cell => cell.values[band] > 0));
  if (!used.length) return new Plot(canvas, 1, cells, describe).none(`No ${noun}s`);

  const highest = Math.min(used.at(-1) + 2, BANDS.length);
  const lowest = Math.max(Math.min(highest - 8, used[0]), 0);
  const plot = new Plot(canvas, highest - lowest, cells, describe);
  const every = Math.ceil(plot.top / 6);
  for (let band = highest - 1; band >= lowest; band -= every) plot.grid(band + 1 - lowest, BANDS[band]);

  const shade = (count, cell) => Math.log1p(count / Math.max(width(cell), 1));
  const most = Math.max(...cells.map(cell => shade(Math.max(...cell.values), cell)));
  const fill = plot.color(tone);
  for (const cell of cells) {
    for (const band of used.filter(band => cell.values[band] > 0)) {
      plot.box(cell, band - lowest, band - lowest + 1, fill, 0.14 + (0.86 * shade(cell.values[band], cell)) / most);
    }
  }
}

function cpuChart(canvas, charts, request) {
  const { limits, offset, pointWidth } = charts;
  const filled = (cell, mean, most) => ({ ...cell, values: [(mean / 1000) * width(cell)], peak: most / 1000 });
  const coarse = charts.cpu.map(([index, mean, most]) => filled(cellAt(charts, index, pointWidth), mean, most));
  const fine = charts.closeUps.flatMap(([start, length, , slices]) => slices.map((used, at) => {
    const [from, to] = [at, at + 1].map(edge => start + (edge * length) / slices.length);
    return filled({ from, to }, used, used);
  }));
  const cells = cellsToDraw(canvas, coarse, pointWidth > 0.1 ? fine.sort((a, b) => a.from - b.from) : []);

  const mean = cell => cell.values[0] / width(cell);
  const describe = (cell, merged) =>
    `${round(mean(cell))} cores${cell.peak && width(cell) > 0.15 && !merged ? `, and ${round(cell.peak)} in the busiest 100 ms` : ""}`;
  const tallest = Math.max(0.01, request ?? 0, ...cells.map(cell => cell.peak ?? mean(cell)), ...limits.map(([, cores]) => cores));
  const plot = new Plot(canvas, tallest * 1.15, cells, describe);
  plot.numberedGrid();
  const fill = plot.color("heat");
  for (const cell of cells) {
    plot.box(cell, 0, mean(cell), fill, 0.6);
    if (cell.peak) plot.box(cell, mean(cell), cell.peak, fill, 0.22);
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
}

function causeChart(canvas, charts) {
  const cells = waitingCells(canvas, charts, (waiting, seconds) => waiting[2].map(threads => (threads / 1000) * seconds));
  const threads = cell => cell.values.map(value => value / width(cell));
  const describe = cell => threads(cell).map((count, at) => `${CAUSES[at]} ${round(count)}`).join(", ");
  const plot = new Plot(canvas, Math.max(0.01, ...cells.map(cell => sum(threads(cell)))) * 1.15, cells, describe);
  plot.numberedGrid();
  const fills = CAUSES.map(cause => plot.color(cause));
  for (const cell of cells) {
    threads(cell).reduce((low, count, cause) => {
      plot.box(cell, low, low + count, fills[cause], 0.85);
      return low + count;
    }, 0);
  }
}

function drawCharts() {
  const charts = data.charts[state.row];
  heatmap(find("#waits"), charts, 0, "heat", "wait");
  heatmap(find("#episodes"), charts, 1, "throttled", "episode");
  cpuChart(find("#cpu"), charts, data.rows[state.row].request);
  causeChart(find("#causes"), charts);
}
