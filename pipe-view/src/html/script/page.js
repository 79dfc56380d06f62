// The table, the address, and what changes the state.

// Laying out thousands of rows would take seconds, so only this many are in the table at first.
const FIRST_ROWS = 50;
let rowsAllowed = FIRST_ROWS;

const headings = [...document.querySelectorAll("#containers th")];
const rows = [...document.querySelectorAll("#rows tr")].map((tr, position) => {
  const cell = kind => tr.querySelector(`.${kind}`)?.textContent ?? "";
  const words = { name: cell("name"), node: cell("node"), verdict: cell("verdict"), change: cell("change") };
  return { tr, position, ...words, text: Object.values(words).join(" ").toLowerCase() };
});

// 2 for a row's whole name, 1 for a whole part of it such as the pod's, and else 0.
function exactness(row, words) {
  const name = row.name.toLowerCase();
  if (words.includes(name) || words.join(" ") === name) return 2;
  return Number(words.some(word => `/${name}/`.includes(`/${word.replace(/^\/|\/$/g, "")}/`)));
}

// A minus before a column's name reverses its order.
function comparer(sort) {
  const heading = headings.find(heading => heading.firstChild.dataset?.sort === sort.replace(/^-/, ""));
  if (!heading) return () => 0;
  const { figure, sort: key } = heading.firstChild.dataset;
  const { compare } = new Intl.Collator("en", { numeric: true });
  const value = row => data.rows[row.position].figures[figure] ?? -1;
  const direction = sort.startsWith("-") ? -1 : 1;
  return (a, b) => direction * (figure ? value(a) - value(b) : compare(a[key], b[key]));
}

// The rows that pass the filter, in order.
function matches() {
  const words = state.filter.toLowerCase().split(/\s+/).filter(Boolean);
  // A name is shown as "NAME on NODE", and may be pasted so.
  if (words.length > 2 && words.at(-2) === "on") words.splice(-2, 1);
  const found = rows.filter(row => words.every(word => row.text.includes(word)));
  for (const row of found) row.exactness = words.length && exactness(row, words);
  const compare = comparer(state.sort);
  return found.sort((a, b) => b.exactness - a.exactness || compare(a, b));
}

function drawTable(found) {
  const shown = found.filter((row, at) => at < rowsAllowed || row.position === state.row);
  const body = find("#rows");
  if (shown.length !== body.rows.length || shown.some((row, at) => body.rows[at] !== row.tr)) {
    body.replaceChildren(...shown.map(row => row.tr));
  }
  body.className = "ready";
  const tabStop = shown.find(row => row.position === state.row) ?? shown[0];
  for (const row of shown) {
    row.tr.tabIndex = row === tabStop ? 0 : -1;
    // A narrow screen has no columns, so there each figure needs its own label.
    headings.forEach((heading, at) => heading.matches(".figure") && (row.tr.cells[at].dataset.label ??= heading.textContent));
  }
  for (const each of document.querySelectorAll("#rows tr, article")) each.ariaCurrent = Number(each.dataset.row) === state.row ? "true" : null;
  for (const heading of headings) {
    const key = heading.firstChild.dataset?.sort;
    heading.ariaSort = state.sort === key ? "ascending" : state.sort === `-${key}` ? "descending" : null;
  }
  const all = `${rows.length.toLocaleString("en")} container${rows.length > 1 ? "s" : ""}`;
  find("#count").textContent = state.filter.trim()
    ? `Filtered: ${found.length.toLocaleString("en")} of ${all}`
    : `${all}${state.sort ? "" : ", the harmed first"}`;
  find("#no-match").hidden = found.length > 0;
  find("#more").hidden = shown.length === found.length;
  find("#more").textContent = `Show more of the other ${(found.length - shown.length).toLocaleString("en")}`;
}

function draw(found = matches()) {
  drawTable(found);
  find("#blame").hidden = !found.length;
  drawFlows(new Set(found.map(row => row.position)));
  drawDetail();
}

// Times are by the clock, so that an address also fits another report of the same recording.
function writeAddress() {
  const { name, node } = rows[state.row] ?? {};
  const range = isZoomed() ? { from: timestamp(state.from, 1), to: timestamp(state.to, 1) } : {};
  const entries = Object.entries({ row: name, node, filter: state.filter, sort: state.sort, ...range });
  const text = String(new URLSearchParams(entries.filter(([, value]) => value)));
  history.replaceState(null, "", `#${text.replaceAll("%2F", "/").replaceAll("%3A", ":")}`);
}

// Returns whether it names a row.
function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const time = key => Date.parse(address.get(key)) / 1000 - data.started;
  const [from, to] = [time("from"), time("to")];
  Object.assign(state, from < to && from < data.span && to > 0 ? range(from, to) : range(0, data.span));
  state.filter = find("#filter").value = address.get("filter") ?? "";
  state.sort = address.get("sort") ?? "";
  const named = rows.filter(row => row.name === address.get("row"));
  const row = named.find(row => row.node === address.get("node")) ?? named[0];
  state.row = (row ?? matches()[0])?.position ?? -1;
  draw();
  return Boolean(row);
}

function range(from, to) {
  const lack = Math.max(SHORTEST_ZOOM - (to - from), 0);
  const start = clamp(from - lack / 2, 0, data.span - SHORTEST_ZOOM);
  return { from: start, to: clamp(to + lack / 2, start + SHORTEST_ZOOM, data.span) };
}

function change(changes, found) {
  Object.assign(state, changes);
  draw(found);
  writeAddress();
}

function filter() {
  state.filter = find("#filter").value;
  rowsAllowed = FIRST_ROWS;
  const found = matches();
  const stays = found.find(row => row.position === state.row && row.exactness === found[0].exactness);
  change({ row: (stays ?? found[0])?.position ?? -1 }, found);
  find("#containers .scroll").scrollTop = 0;
}

function goTo(target) {
  target.focus({ preventScroll: true });
  target.scrollIntoView({ block: target.matches("section") ? "start" : "center" });
}

function choose({ row, incident }) {
  const [from, to] = data.rows[row].incidents[incident]?.[0] ?? [];
  const margin = Math.max((to - from) / 5, 1);
  change({ row: Number(row), ...(incident ? range(from - margin, to + margin) : {}) });
  goTo(find("#detail"));
}

function click({ target }) {
  const { sort, figure } = target.dataset;
  const [first, second] = figure ? [`-${sort}`, sort] : [sort, `-${sort}`];
  if (sort) change({ sort: state.sort === first ? second : state.sort === second ? "" : first });
  // A click on a command selects it for copying.
  else if (target.closest("[data-row]") && !target.matches(".command")) choose(target.closest("[data-row]").dataset);
}

function press(event) {
  const { target, key } = event;
  const next = target.matches("#rows tr") && { ArrowDown: target.nextElementSibling, ArrowUp: target.previousElementSibling }[key];
  if (next) {
    change({ row: Number(next.dataset.row) });
    next.focus();
  } else if (key === "Enter" && target.matches("#filter") && state.row >= 0) goTo(find("#detail"));
  else if (["Enter", " "].includes(key) && target.matches("[data-row]:not(button)")) choose(target.dataset);
  else return;
  event.preventDefault();
}

if (rows.length) {
  const zoom = (from, to) => change(range(from, to));
  for (const canvas of document.querySelectorAll("canvas")) listenOnChart(canvas, zoom);
  find("#zoom button").onclick = () => zoom(0, data.span);
  find("#back").onclick = () => goTo(find("#rows [tabindex='0']") ?? find("#filter"));
  find("#more").onclick = () => ((rowsAllowed *= 4), draw());
  find("#filter").oninput = filter;
  find("#code select").onchange = drawCode;
  find("#stacks input").oninput = markMatches;
  document.onclick = click;
  document.onkeydown = press;
  addEventListener("hashchange", () => readAddress() && goTo(find("#detail")));
  addEventListener("pageshow", () => (find("#filter").value = state.filter));
  // A phone's window changes its height while it scrolls, which must not clear a value that is being read.
  addEventListener("resize", () => state.row >= 0 && find("#waits").plot.width !== find("#waits").clientWidth && drawCharts());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawDetail);
  if (readAddress()) goTo(find("#detail"));
}
