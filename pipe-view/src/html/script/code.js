// The threads and the flame graph of the chosen row, or of one of its culprits.

const FLAME_HEIGHT = 20;
// A narrower box could not be seen.
const NARROWEST = 0.002;

// The row that is drawn, and the call that holds all the samples.
const flames = { row: -1, root: null };

function offerCode() {
  if (flames.row === state.row) return;
  flames.row = state.row;
  const culprits = data.rows[state.row].culprits.map(([party]) => party);
  const parties = [state.row, ...culprits].filter(party => data.code.of[party]);
  const option = party => new Option(party === state.row ? nameOf(party) : `its culprit ${nameOf(party)}`, party);
  find("#code select").replaceChildren(...parties.map(option));
  find("#code").hidden = !parties.length;
  if (parties.length) drawCode();
}

function drawCode() {
  const { threads, unlisted, flaws, boxes } = data.code.of[find("#code select").value];
  const line = ([name, ...figures]) => element("tr", "", element("td", "name", name), ...figures.map(text => element("td", "", text)));
  const more = unlisted ? [[`and ${unlisted} more, which -o json lists`]] : [];
  find("#threads tbody").replaceChildren(...[...threads, ...more].map(line));
  find("#flaws").replaceChildren(...flaws.map(text => element("p", "note", text)));
  find("#stacks").hidden = !boxes.length;
  find("#no-stacks").hidden = boxes.length > 0;

  const path = [{ name: "all", samples: 0, calls: [] }];
  for (const [depth, name, samples] of boxes) {
    const call = { name: data.code.names[name], samples, calls: [], caller: path[depth] };
    call.isThrottled = depth ? call.caller.isThrottled : call.name.startsWith("throttled");
    call.caller.calls.push(call);
    path[depth + 1] = call;
  }
  flames.root = path[0];
  flames.root.samples = sum(flames.root.calls.map(call => call.samples));
  flames.root.calls.reverse();
  drawFlames(flames.root);
}

const shareOfSamples = samples => `${samples.toLocaleString("en")} samples, ${round((100 * samples) / flames.root.samples)}%`;

function drawFlames(zoomed) {
  const boxes = [];
  const place = (call, depth, left, width) => {
    const isGap = /^\[.*\]$/.test(call.name) && !call.name.endsWith("_[k]");
    const box = element("button", isGap || !call.caller ? "unknown" : call.isThrottled ? "throttled" : "self", call.name);
    box.style.cssText = `top: ${depth * FLAME_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%`;
    box.title = `${call.name}: ${shareOfSamples(call.samples)}`;
    box.onpointerenter = box.onfocus = () => (find("#stacks output").value = box.title);
    box.onclick = () => (drawFlames(call), [...find("#flames").children].find(each => each.call === call).focus({ preventScroll: true }));
    boxes.push(Object.assign(box, { call, depth }));
  };
  const descend = (call, depth, left) => {
    if (call.samples < NARROWEST * zoomed.samples) return;
    place(call, depth, left, call.samples / zoomed.samples);
    call.calls.reduce((at, each) => (descend(each, depth + 1, at), at + each.samples / zoomed.samples), left);
  };
  const callers = [];
  for (let call = zoomed.caller; call; call = call.caller) callers.unshift(call);
  callers.forEach((call, depth) => place(call, depth, 0, 1));
  descend(zoomed, callers.length, 0);
  find("#flames").replaceChildren(...boxes);
  find("#flames").style.height = `${(Math.max(...boxes.map(box => box.depth)) + 1) * FLAME_HEIGHT}px`;
  markMatches();
}

// A sample counts once, however many of its frames match.
function markMatches() {
  const wanted = find("#stacks input").value.trim().toLowerCase();
  const matches = call => wanted !== "" && call.name.toLowerCase().includes(wanted);
  const samplesIn = call => (matches(call) ? call.samples : sum(call.calls.map(samplesIn)));
  for (const box of find("#flames").children) box.classList.toggle("found", matches(box.call));
  find("#stacks output").value = wanted && `Found in ${shareOfSamples(sum(flames.root.calls.map(samplesIn)))}`;
}
