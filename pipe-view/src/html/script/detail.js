// The chosen row: its advice, its charts, its neighbors and its worst waits.

function drawDetail() {
  const row = data.rows[state.row];
  find("#detail").hidden = !row;
  if (!row) return;

  find("#detail h2").textContent = nameOf(state.row);
  find("#advice").replaceChildren(element("p", "", row.advice), ...row.action.map(([kind, text]) => element("p", kind, text)));
  const causes = CAUSES.map((cause, at) => element("span", `part ${cause}`, `${cause} ${length(row.waited[at])}`));
  find("#facts").replaceChildren(element("span", "lead", "Waited"), ...causes);
  const changes = row.changes.map(([label, text, outcome]) =>
    element("span", "fact", `${label} ${text} `, element("small", `verdict ${outcome}`, outcome)));
  find("#changes").replaceChildren(...(changes.length ? [element("span", "lead", "Baseline"), ...changes] : []));
  const incidents = row.incidents.map(([[from, to], cause, culprit], at) => {
    const button = element("button", `button part ${cause}`, `${clock(from)} to ${clock(to)}, ${culprit}`);
    Object.assign(button.dataset, { row: state.row, incident: at });
    return button;
  });
  find("#own-incidents").replaceChildren(...(incidents.length ? [element("span", "lead", "Incidents"), ...incidents] : []));

  const time = data.hasDates ? timestamp : clock;
  find("#zoom span").textContent = isZoomed()
    ? "The charts and the worst waits are zoomed. For the other figures and the advice of this range, report again with"
    : "Drag across a chart to zoom. Point, tap or use the arrow keys to read it; + and − zoom too.";
  find("#zoom code").textContent = isZoomed() ? `--from ${time(state.from)} --to ${time(state.to)}` : "";
  find("#zoom button").hidden = !isZoomed();

  const isShown = wait => !isZoomed() || (wait.ended >= state.from && wait.ended - wait.length <= state.to);
  const waits = data.charts[state.row].worst.filter(isShown);
  find("#worst tbody").replaceChildren(...waits.map(wait => waitRow(wait, waits[0].length)));
  find("#worst table").hidden = !waits.length;
  find("#worst .empty").hidden = waits.length > 0;
  drawNeighbors();
  offerCode();
  drawCharts();
}

function waitRow(wait, longest) {
  const pieces = wait.parts.map(([cause, , held]) => {
    const piece = element("i", cause);
    piece.style.width = `${(100 * held) / longest}%`;
    return piece;
  });
  const cpu = element("td", "", wait.cpu);
  cpu.dataset.label = "CPU";
  return element("tr", "",
    element("td", "name", wait.thread, " ", element("span", "", wait.id)),
    element("td", "", element("b", "", length(wait.length))),
    element("td", "", wait.unfinished ? "still waiting" : clock(wait.ended, 3)),
    cpu,
    element("td", "share", element("div", "bar", ...pieces)),
    element("td", "long", ...wait.parts.map(([cause, holder, held]) => element("span", `part ${cause}`, `${holder} ${length(held)}`))));
}
