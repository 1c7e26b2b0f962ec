// Draws the laid-out nodes, and handles folding, selection, search, pan and zoom.

const [canvas, scene, search, found, minor] =
  ["canvas", "scene", "search", "found", "minor"].map(id => document.getElementById(id));
const FIRST_SIGHT = 45, READABLE = 0.7;
let view = { x: 0, y: 0, scale: 1 }, chosen = root, matches = [], current = -1;

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

function curve(points) {
  return points.map((to, at) => {
    if (!at) return `M${to.x} ${to.y}`;
    const from = points[at - 1], middle = (from.y + to.y) / 2;
    return `C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
  }).join("");
}

function drawNode(parent, node, marks) {
  const classes = ["node", node.kind, node.open && "open", node.minor && "minor", node === chosen && "chosen"];
  for (const [name, members] of Object.entries(marks)) if (!node.open && members.has(node)) classes.push(name);
  const group = shape(parent, "g", {
    class: classes.filter(Boolean).join(" "), transform: `translate(${node.x} ${node.y})`, "data-id": node.id,
  });
  const isRound = ["input", "output", "port"].includes(node.kind), isBox = node.children.length > 0;
  if (node !== root) shape(group, "rect", { width: node.width, height: node.height, rx: isRound ? 19 : 7 });
  if (node.open) {
    for (const wire of node.wires) {
      const isLit = wire.source === chosen || wire.targets.has(chosen);
      const path = shape(group, "path", { class: isLit ? "wire lit" : "wire", d: curve(wire.points) });
      if (wire.hasArrow) path.setAttribute("marker-end", "url(#arrow)");
      shape(path, "title", {}, wire.type);
    }
    for (const child of node.shown) drawNode(group, child, marks);
  }
  if (node === root) return;
  if (node.open) {
    const title = shape(group, "text", { x: 28, y: 19 });
    shape(title, "tspan", { class: "label" }, clipped(node.label));
    shape(title, "tspan", { class: "note", dx: 8 }, clipped(node.note));
  } else {
    const centred = { x: node.width / 2 + (isBox ? 10 : 0), "text-anchor": "middle" };
    shape(group, "text", { ...centred, class: "label", y: node.note ? 17 : 24 }, clipped(node.label));
    shape(group, "text", { ...centred, class: "note", y: 31 }, clipped(node.note));
  }
  if (isBox) {
    const toggle = shape(group, "g", { class: "toggle", transform: `translate(15 ${node.open ? 15 : 19})` });
    shape(toggle, "circle", { r: 7.5 });
    shape(toggle, "path", { d: node.open ? "M-4 0h8" : "M-4 0h8M0-4v8" });
  }
}

function draw() {
  const withBoxes = members => new Set(members.flatMap(lineage));
  const kin = chosen.kind === "op" ? nodes.filter(x => x.kernels.some(k => chosen.kernels.includes(k))) : [];
  scene.replaceChildren();
  drawNode(scene, root, { match: withBoxes(matches), kin: withBoxes(kin) });
  showDetails(chosen);
  moveTo(view);
}

function moveTo(next) {
  view = next;
  scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
}

const cornerOf = node => lineage(node).reduce((sum, x) => ({ x: sum.x + x.x, y: sum.y + x.y }), { x: 0, y: 0 });

// Centres a node, as large as fits; one that is too tall at the `least` scale starts at the top.
function focusOn(node, least) {
  const { width, height } = canvas.getBoundingClientRect(), corner = cornerOf(node);
  const scale = Math.max(Math.min((width - 24) / node.width, (height - 24) / node.height, 1.1), least);
  const left = (width - node.width * scale) / 2, top = Math.max((height - node.height * scale) / 2, 12);
  moveTo({ x: left - corner.x * scale, y: top - corner.y * scale, scale });
}

// The box's corner stays under the pointer.
function toggle(box) {
  const before = cornerOf(box);
  box.open = !box.open;
  layOutAll(minor.checked);
  const after = cornerOf(box), { x, y, scale } = view;
  view = { x: x + (before.x - after.x) * scale, y: y + (before.y - after.y) * scale, scale };
}

// Opens control flow and the boxes around it; then, while little is in sight, whole levels.
function reset() {
  for (const node of nodes) node.open = node === root;
  const inSight = () => nodes.filter(x => x.parent && !x.minor && lineage(x.parent).every(box => box.open));
  const size = boxes => boxes.flatMap(box => box.children).filter(x => !x.minor).length;
  const holdsLoop = box => everyNodeIn(box).some(x => ["loop", "recursion"].includes(x.kind));
  const isStructure = box => box.kind === "arm" || box.children.some(x => ["layer", "branch", "arm"].includes(x.kind));
  const isDetail = box => box.kind !== "gradient";
  for (const [wanted, limit] of [[holdsLoop, 4 * FIRST_SIGHT], [isStructure, FIRST_SIGHT], [isDetail, FIRST_SIGHT / 2]]) {
    for (;;) {
      const shown = inSight(), boxes = shown.filter(x => x.children.length && !x.open && wanted(x));
      if (!boxes.length || shown.length + size(boxes) > limit) break;
      for (const box of boxes) box.open = true;
    }
  }
  chosen = root;
  layOutAll(minor.checked);
  draw();
  focusOn(root, READABLE);
  const loop = inSight().find(x => x.kind === "loop");
  if (loop && root.height * view.scale > canvas.getBoundingClientRect().height) focusOn(loop, READABLE);
}

function reveal(node) {
  minor.checked ||= node.minor;
  for (const box of lineage(node).slice(0, -1)) box.open = true;
  chosen = node;
  layOutAll(minor.checked);
  draw();
  focusOn(node, READABLE);
}

function textOf(node) {
  const own = node.children.length ? [] : [...node.inputs.filter(x => x.startsWith("stored")), ...(node.location ?? [])];
  const parts = [node.kind === "line" ? "" : node.label, node.note, ...own, ...node.kernels.map(k => data.kernels[k].name)];
  return (node.text ??= parts.join("\n").toLowerCase());
}

search.addEventListener("input", () => {
  const wanted = search.value.toLowerCase();
  matches = wanted.trim() ? nodes.slice(1).filter(x => textOf(x).includes(wanted)) : [];
  current = -1;
  found.textContent = wanted.trim() ? `${matches.length} found` : "";
  draw();
});
search.addEventListener("keydown", event => {
  if (event.key !== "Enter" || !matches.length) return;
  current = ((event.shiftKey ? Math.max(current, 0) - 1 : current + 1) + matches.length) % matches.length;
  found.textContent = `${current + 1} of ${matches.length}`;
  reveal(matches[current]);
});
document.addEventListener("keydown", event => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
});

// A press that hardly moves is a click. A click redraws, so the browser would miss a double one.
let press = null, lastClick = {};
canvas.addEventListener("pointerdown", event => {
  if (event.button) return;
  press = { x: event.clientX, y: event.clientY, view, target: event.target, isDrag: false };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", event => {
  if (!press) return;
  const right = event.clientX - press.x, down = event.clientY - press.y;
  press.isDrag ||= Math.hypot(right, down) > 4;
  if (press.isDrag) moveTo({ ...view, x: press.view.x + right, y: press.view.y + down });
});
canvas.addEventListener("pointercancel", () => (press = null));
canvas.addEventListener("pointerup", event => {
  const ended = press;
  press = null;
  if (!ended || ended.isDrag) return;
  chosen = nodes[ended.target.closest(".node")?.dataset.id ?? 0];
  const isDouble = lastClick.node === chosen && event.timeStamp - lastClick.time < 350;
  const folds = chosen !== root && chosen.children.length && (isDouble || ended.target.closest(".toggle"));
  lastClick = folds ? {} : { node: chosen, time: event.timeStamp };
  if (folds) toggle(chosen);
  draw();
});
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect(), x = event.clientX - left, y = event.clientY - top;
  const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002;
  const scale = Math.min(Math.max(view.scale * Math.exp(-event.deltaY * rate), 0.02), 4), ratio = scale / view.scale;
  moveTo({ x: x - (x - view.x) * ratio, y: y - (y - view.y) * ratio, scale });
}, { passive: false });

minor.addEventListener("change", () => {
  if (chosen.minor) chosen = root;
  layOutAll(minor.checked);
  draw();
});
document.getElementById("reset").addEventListener("click", reset);
document.getElementById("fit").addEventListener("click", () => focusOn(root, 0.02));
document.getElementById("facts").textContent = data.facts;
reset();
