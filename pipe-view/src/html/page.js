// Choosing, filtering and hovering. Names are only ever set as text, never as markup.

const find = selector => document.querySelector(selector);
const tableRows = [...document.querySelectorAll("#containers tbody tr")];
const cards = [...document.querySelectorAll("article")];
let chosen = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function draw() {
  const row = data.rows[chosen];
  for (const each of [...tableRows, ...cards]) each.ariaCurrent = Number(each.dataset.row) === chosen ? "true" : null;
  find("#detail").hidden = find("#blame").hidden = !row;
  find("#worst").hidden = !row?.track;
  if (!row) return;

  const { track } = row;
  find("#detail h2").textContent = find("#worst .heading .name").textContent = row.name;
  find("#advice").textContent = row.advice;
  find("#uncharted").hidden = Boolean(track);
  find("#charts").hidden = !track;
  drawFlows();
  if (!track) return;
  find("#cpu-caption").textContent = track.pointWidth > 0.1
    ? `in cores: the mean and, paler, the peak of each ${length(track.pointWidth)}`
    : "in cores";
  heatmap(find("#waits"), track, track.waits, "heat", "wait");
  heatmap(find("#episodes"), track, track.episodes, "throttled", "episode");
  cpuChart(find("#cpu"), track, row.request);
  causeChart(find("#causes"), track);
  find("#worst tbody").replaceChildren(...track.worst.map(wait => waitRow(wait, track.worst[0].length)));
  find("#worst .empty").hidden = track.worst.length > 0;
}

function waitRow(wait, longest) {
  const bar = element("div", "bar");
  const parts = element("td", "parts");
  for (const [cause, holder, held] of wait.parts) {
    const piece = element("i", cause);
    piece.style.width = `${(100 * held) / longest}%`;
    piece.dataset.tip = `${holder} ${length(held)}`;
    bar.append(piece);
    parts.append(element("span", `part ${cause}`, piece.dataset.tip));
  }
  return element("tr", "",
    element("td", "figure", element("b", "", length(wait.length))),
    element("td", "", wait.unfinished ? "still waiting" : clock(wait.ended, 3)),
    element("td", "name", wait.thread, " ", element("span", "", wait.id)),
    element("td", "figure", wait.cpu),
    element("td", "", bar),
    parts);
}

// Ribbons from culprits to victims: the chosen row's largest, then the largest of the rows shown.
function drawFlows() {
  const all = data.rows.flatMap((row, victim) =>
    tableRows[victim].hidden ? [] : row.culprits.map(([culprit, held], rank) => ({ culprit, victim, held, rank })));
  const pinned = flow => flow.victim === chosen && flow.rank < 3;
  all.sort((a, b) => b.held - a.held);
  const worthy = all.filter(flow => flow.held > 0 && (pinned(flow) || flow.held >= all[0].held / 200));
  const flows = worthy.sort((a, b) => pinned(b) - pinned(a)).slice(0, 12).sort((a, b) => b.held - a.held);
  if (!flows.length) return find("#flows").replaceChildren(element("p", "empty", "No neighbor held a CPU that these waited for."));

  const scale = 150 / flows.reduce((sum, flow) => sum + flow.held, 0);
  const thickness = flow => Math.max(flow.held * scale, 1);
  let height = 0;
  const ends = (side, name) => {
    const column = element("div", "ends");
    let top = 0;
    for (const key of new Set(flows.map(flow => flow[side]))) {
      const own = flows.filter(flow => flow[side] === key);
      const thick = own.reduce((sum, flow) => sum + thickness(flow), 0);
      const room = Math.max(thick + 10, 26);
      own.reduce((y, flow) => (flow[`${side}Top`] = y) + thickness(flow), top + (room - thick) / 2);
      const words = [element("span", "name", name(key)), element("b", "", length(own.reduce((sum, flow) => sum + flow.held, 0)))];
      const label = element("p", "", ...(side === "victim" ? words.reverse() : words));
      label.style.height = `${room}px`;
      label.dataset.tip = name(key);
      column.append(label);
      top += room;
    }
    height = Math.max(height, top);
    return column;
  };
  const [culprits, victims] = [ends("culprit", name => name), ends("victim", index => data.rows[index].name)];

  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const attribute of Object.entries(attributes)) made.setAttribute(...attribute);
    return made;
  };
  const ribbons = shape("svg", { viewBox: `0 0 100 ${height}`, height, preserveAspectRatio: "none" });
  for (const flow of flows) {
    const [from, to, thick] = [flow.culpritTop, flow.victimTop, thickness(flow)];
    ribbons.append(shape("path", {
      d: `M0 ${from}C50 ${from} 50 ${to} 100 ${to}v${thick}C50 ${to + thick} 50 ${from + thick} 0 ${from + thick}z`,
      class: flow.victim === chosen ? "chosen" : "",
      "data-tip": `${flow.culprit}\ndelayed ${data.rows[flow.victim].name}\nby ${length(flow.held)}`,
    }));
  }
  find("#flows").replaceChildren(culprits, ribbons, victims);
}

function filter() {
  const words = find("#filter").value.toLowerCase().split(/\s+/);
  for (const row of tableRows) {
    const text = [...row.querySelectorAll(".word")].map(cell => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every(word => text.includes(word));
  }
  for (const card of cards) card.hidden = tableRows[card.dataset.row].hidden;
  if (tableRows[chosen]?.hidden !== false) chosen = tableRows.findIndex(row => !row.hidden);
  find("#no-match").hidden = chosen >= 0;
  draw();
}

function choose(event) {
  const row = event.target.closest("[data-row]");
  if (!row || (event.type === "keydown" && event.key !== "Enter")) return;
  chosen = Number(row.dataset.row);
  draw();
  if (row.matches("article")) find("#detail").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

function hover({ target, offsetX, offsetY, clientX, clientY }) {
  const tip = find("#tip");
  const text = target.describe?.(offsetX, offsetY) ?? target.closest("[data-tip]")?.dataset.tip;
  tip.hidden = !text;
  tip.textContent = text ?? "";
  const below = clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${below ? clientY + 16 : clientY - tip.offsetHeight - 10}px`;
}

if (tableRows.length) {
  find("#filter").addEventListener("input", filter);
  document.addEventListener("click", choose);
  document.addEventListener("keydown", choose);
  document.addEventListener("pointermove", hover);
  document.addEventListener("scroll", () => (find("#tip").hidden = true));
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
}
