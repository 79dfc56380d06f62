// Who delayed whom. A party is a position in `data.parties`, which starts with the page's rows.

const nameOf = party => data.parties[party][0];
const causedBy = party => data.parties[party][1];
const waitedForNeighbors = row => data.rows[row].waited[CAUSES.indexOf("neighbor")];

// A victim that has no row, as on a filtered page, is known only from its culprits' rows.
const PAIRS = data.rows
  .flatMap((row, party) => [
    ...row.culprits.map(([culprit, held]) => ({ culprit, victim: party, held })),
    ...row.victims.filter(([victim]) => victim >= data.rows.length).map(([victim, held]) => ({ culprit: party, victim, held })),
  ])
  .filter(pair => pair.held > 0)
  .sort((a, b) => b.held - a.held);

// One that has a row leads to it.
function partyLabel(party) {
  const label = element(party < data.rows.length ? "button" : "span", "name", nameOf(party));
  if (party < data.rows.length) label.dataset.row = party;
  return label;
}

function drawShares(box, shares, total) {
  const line = (label, held) => {
    const bar = element("div", "bar", element("i", "neighbor"));
    bar.firstChild.style.width = `${(100 * held) / total}%`;
    return element("li", "", label, bar, element("b", "", length(held)));
  };
  const rest = total - sum(shares.map(([, held]) => held));
  const lines = shares.map(([party, held]) => line(partyLabel(party), held));
  if (rest > total / 1000 && rest > 1e-5) lines.push(line(element("span", "", "all others"), rest));
  box.querySelector("h3 b").textContent = total ? `${length(total)} in all` : "nobody";
  box.querySelector("ul").replaceChildren(...(total ? lines : []));
}

function drawNeighbors() {
  drawShares(find("#culprits"), data.rows[state.row].culprits, waitedForNeighbors(state.row));
  drawShares(find("#victims"), data.rows[state.row].victims, causedBy(state.row));
}

// Ribbons for the largest pairs in which one of the `shown` rows has a part.
function drawFlows(shown) {
  const largest = PAIRS.filter(pair => shown.has(pair.victim) || shown.has(pair.culprit)).slice(0, 12);
  const flows = largest.filter(pair => pair.held >= largest[0].held / 200);
  if (!flows.length) return find("#flows").replaceChildren(element("p", "empty", "None of these waited for a neighbor, or kept one waiting."));

  const scale = 150 / sum(flows.map(flow => flow.held));
  const thickness = flow => Math.max(flow.held * scale, 1);
  let height = 0;
  const ends = (side, heading, totalOf) => {
    const column = element("div", `ends ${side}`, element("h3", "", heading));
    let top = 0;
    for (const party of new Set(flows.map(flow => flow[side]))) {
      const own = flows.filter(flow => flow[side] === party);
      const thick = sum(own.map(thickness));
      const room = Math.max(thick + 10, 26);
      own.reduce((y, flow) => (flow[`${side}Top`] = y) + thickness(flow), top + (room - thick) / 2);
      const label = element("p", "", partyLabel(party), element("b", "", length(totalOf(party))));
      label.style.setProperty("--room", `${room}px`);
      label.title = nameOf(party);
      column.append(label);
      top += room;
    }
    height = Math.max(height, top);
    return column;
  };
  const waited = party => (party < data.rows.length ? waitedForNeighbors(party) : sum(PAIRS.filter(pair => pair.victim === party).map(pair => pair.held)));
  const [culprits, victims] = [ends("culprit", "Culprits", causedBy), ends("victim", "Victims", waited)];

  const shape = (tag, attributes, ...children) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const attribute of Object.entries(attributes)) made.setAttribute(...attribute);
    made.append(...children);
    return made;
  };
  const ribbons = flows.map(flow => {
    const [from, to, thick] = [flow.culpritTop, flow.victimTop, thickness(flow)];
    return shape("path", {
      d: `M0 ${from}C50 ${from} 50 ${to} 100 ${to}v${thick}C50 ${to + thick} 50 ${from + thick} 0 ${from + thick}z`,
      class: [flow.victim, flow.culprit].includes(state.row) ? "chosen" : "",
    }, shape("title", {}, `${nameOf(flow.culprit)} delayed ${nameOf(flow.victim)} by ${length(flow.held)}`));
  });
  const picture = shape("svg", { viewBox: `0 0 100 ${height}`, height, preserveAspectRatio: "none" }, ...ribbons);
  find("#flows").replaceChildren(culprits, picture, victims);
}
