// Places the nodes that are in sight. Each open box is laid out by itself, from the inside out;
// a wire crosses a box's border at a point that the box and its parent share.

const data = JSON.parse(document.getElementById("data").textContent);
const nodes = data.nodes, root = nodes[0];
nodes.forEach((node, id) => Object.assign(node, { id, children: node.children.map(at => nodes[at]) }));
for (const node of nodes) for (const child of node.children) child.parent = node;
for (const node of [...nodes].reverse()) {
  if (node.children.length && node.kind !== "arm") node.minor = node.children.every(x => x.minor);
}

const HEADER = 28, MARGIN = 14, NODE_HEIGHT = 38, LONGEST = 44;
const ruler = document.createElement("canvas").getContext("2d");
const clipped = text => (text.length > LONGEST ? text.slice(0, LONGEST - 1) + "\u2026" : text);

function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(clipped(text)).width;
}

// The boxes around a node, and then the node itself, from the outermost inwards.
function lineage(node) {
  return (node.lineage ??= node.parent ? [...lineage(node.parent), node] : [node]);
}

// For each open box, the pieces of wire that lie directly in it.
function wiresByBox(isShown) {
  const boxes = new Map();
  const inSight = node => {
    const all = lineage(node), closed = all.findIndex(x => !x.open);
    return closed < 0 ? all : all.slice(0, closed + 1);
  };
  for (const [first, last, type] of data.edges) {
    if (!isShown(nodes[first]) || !isShown(nodes[last])) continue;
    const up = inSight(nodes[first]), down = inSight(nodes[last]);
    const source = up.at(-1), target = down.at(-1);
    const fork = up.findIndex((node, depth) => node !== down[depth]);
    if (fork < 0) continue;
    const add = (box, from, to) => {
      if (!boxes.has(box)) boxes.set(box, new Map());
      const wires = boxes.get(box), key = `${from?.id} ${to?.id} ${source.id}`;
      if (!wires.has(key)) wires.set(key, { from, to, source, type, targets: new Set() });
      wires.get(key).targets.add(target);
    };
    add(up[fork - 1], up[fork], down[fork]);
    for (let depth = fork + 1; depth < up.length; depth++) add(up[depth - 1], up[depth], null);
    for (let depth = fork + 1; depth < down.length; depth++) add(down[depth - 1], null, down[depth]);
  }
  return boxes;
}

function layOut(box, boxes, isShown) {
  const label = textWidth(box.label, "600 13px"), note = textWidth(box.note, "11px");
  box.entries = new Map();
  box.exits = new Map();
  if (!box.open) {
    box.width = Math.max(label, note, 40) + (box.children.length ? 50 : 28);
    box.height = NODE_HEIGHT;
    return;
  }
  box.shown = box.children.filter(isShown);
  box.wires = [...(boxes.get(box)?.values() ?? [])];
  for (const child of box.shown) layOut(child, boxes, isShown);
  const { size, places } = arrange(box.shown, box.wires);
  box.width = Math.max(size.width + 2 * MARGIN, label + note + 56);
  box.height = size.height + HEADER + MARGIN / 2;
  const moved = point => ({ x: point.x + (box.width - size.width) / 2, y: point.y + HEADER });
  for (const child of box.shown) Object.assign(child, moved(places.get(child)));
  for (const wire of box.wires) {
    const { from, to, source } = wire, points = (wire.points = wire.points.map(moved));
    // A wire meets an open box at the point that the box has for it, and a closed one nearby.
    const meet = (node, crossings, toward) => crossings.has(source)
      ? node.x + crossings.get(source)
      : node.x + node.width / 2 + Math.tanh((toward.x - node.x - node.width / 2) / 120) * node.width / 4;
    const [next, previous] = [{ ...points[2] }, { ...points.at(-3) }];
    if (from) points[0].x = points[1].x = meet(from, from.exits, next);
    else box.entries.set(source, Object.assign(points[0], { y: 0 }).x);
    if (to) points.at(-1).x = points.at(-2).x = meet(to, to.entries, previous);
    else box.exits.set(source, Object.assign(points.at(-1), { y: box.height }).x);
    wire.hasArrow = Boolean(to) && !to.entries.has(source);
  }
}

function layOutAll(showsMinor) {
  const isShown = node => showsMinor || !node.minor;
  layOut(root, wiresByBox(isShown), isShown);
  root.x = root.y = 0;
}
