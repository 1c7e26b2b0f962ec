// The panel beside the picture. Whatever comes from the model is set as text.

const MOST_ROWS = 24;

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

const everyNodeIn = node => [node, ...node.children.flatMap(everyNodeIn)];
const kernelsIn = node => [...new Set(everyNodeIn(node).flatMap(x => x.kernels))].sort((a, b) => a - b);

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => (count > 1 ? `${name} \u00d7${count}` : name)).join(", ");
}

// What a box reads from outside itself, and what the outside reads from it.
function boundaryOf(box) {
  const inside = new Set(everyNodeIn(box)), main = [...inside].filter(x => !x.minor);
  const made = new Set([...inside].flatMap(x => x.outputs));
  const read = new Set(nodes.filter(x => !inside.has(x) && !x.minor).flatMap(x => x.inputs));
  const inputs = main.flatMap(x => x.inputs).filter(x => !made.has(x) && !x.startsWith("constant"));
  return { inputs: [...new Set(inputs)], outputs: [...made].filter(value => read.has(value)) };
}

function showDetails(node) {
  const panel = document.getElementById("details");
  panel.replaceChildren();
  const section = (title, rows, show = row => element(panel, "p", row, "code")) => {
    if (rows.length) element(panel, "h3", title);
    rows.slice(0, MOST_ROWS).forEach(show);
    if (rows.length > MOST_ROWS) element(panel, "p", `and ${rows.length - MOST_ROWS} more`, "quiet");
  };
  element(panel, "h2", node.label);
  if (node === root) {
    section("Inputs", nodes.filter(x => x.kind === "input").flatMap(x => x.outputs));
    section("Outputs", root.children.filter(x => x.kind === "output").flatMap(x => x.inputs));
    section("Using the picture", [
      "Click anything for its shapes, kernels and source line.",
      "Click + or \u2212, or double-click a box, to open or fold it.",
      "Drag to move, and scroll to zoom.",
      "Press / to search, and Enter for the next match.",
    ], row => element(panel, "p", row, "quiet"));
    return;
  }
  element(panel, "p", [node.kind, node.note].filter(Boolean).join(" \u00b7 "), "quiet");
  if (node.location) {
    section("Source", [node.location[0]]);
    if (node.location[1]) element(panel, "p", node.location[1], "code source");
  }
  const { inputs, outputs } = node.children.length && !node.inputs.length ? boundaryOf(node) : node;
  section("Inputs", inputs);
  section("Outputs", outputs);
  section("Attributes", node.attributes);
  const kernels = kernelsIn(node).map(number => data.kernels[number]);
  section(kernels.length > 1 ? "Kernels" : "Kernel", kernels, kernel => {
    const card = element(panel, "div", "", "kernel");
    element(card, "b", kernel.name, "code");
    element(card, "p", tally(kernel.ops));
    element(card, "p", kernel.lines, "code quiet");
  });
  if (node.kind === "op" && !kernels.length) {
    section("Kernel", ["None: it is a view, a scalar or a check, or the optimiser removed it."],
      row => element(panel, "p", row, "quiet"));
  }
}
