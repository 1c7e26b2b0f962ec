// Arranges the children of one box in rows, with dagre, and routes their wires between the rows.

const LEAST_BUNDLE = 3, ROW_GAP = 24;

// Gives each child's top left corner. Each wire gets two `points` for each row that it is in.
// A wire with no `from` starts above the first row, and one with no `to` ends below the last.
function arrange(children, wires) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 18, ranksep: ROW_GAP, edgesep: 9 });
  const rows = rowsOf(children, wires), lastRow = Math.max(0, ...rows.values()) + 1;
  const stop = (name, row, { width, height } = { width: 1, height: 1 }) => {
    if (!graph.hasNode(name)) graph.setNode(name, { row, width, height });
    return name;
  };
  const stopAt = child => stop(`child ${child.id}`, rows.get(child), child);
  children.forEach(stopAt);
  for (const wire of wires) {
    wire.stops = [
      wire.from ? stopAt(wire.from) : stop(`entry ${wire.source.id}`, 0),
      wire.to ? stopAt(wire.to) : stop(`exit ${wire.source.id}`, lastRow),
    ];
  }
  bundle(wires, name => graph.node(name).row, stop);
  for (const { stops } of wires) {
    for (const [first, second] of pairs(stops)) {
      // dagre cannot be told a node's row, but it can be told how many rows an edge spans.
      graph.setEdge(first, second, { minlen: graph.node(second).row - graph.node(first).row });
    }
  }
  if (!children.length) return { size: { width: 0, height: 0 }, places: new Map() };
  tieRows(graph, stop);
  dagre.layout(graph);
  route(graph, wires);
  // dagre's bounds leave out the wires that pass outside every node.
  const points = wires.flatMap(wire => wire.points), left = points.reduce((x, point) => Math.min(x, point.x), 0);
  const right = points.reduce((x, point) => Math.max(x, point.x), graph.graph().width);
  for (const point of points) point.x -= left;
  const cornerOf = ({ x, y, width, height }) => ({ x: x - width / 2 - left, y: y - height / 2 });
  const size = { width: right - left, height: graph.graph().height };
  return { size, places: new Map(children.map(x => [x, cornerOf(graph.node(stopAt(x)))])) };
}

const pairs = items => items.slice(1).map((item, at) => [items[at], item]);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

// Children come in the program's order. One that nothing here feeds moves down to its first use.
function rowsOf(children, wires) {
  const inner = wires.filter(wire => wire.from && wire.to), rows = new Map();
  const into = grouped(inner, wire => wire.to), outOf = grouped(inner, wire => wire.from);
  for (const child of children) rows.set(child, Math.max(0, ...(into.get(child) ?? []).map(x => rows.get(x.from))) + 1);
  for (const child of children.filter(x => outOf.has(x) && !into.has(x))) {
    rows.set(child, Math.min(...outOf.get(child).map(wire => rows.get(wire.to))) - 1);
  }
  return rows;
}

// Long wires with a common end share a trunk, and each leaves it in the row next to its other end.
function bundle(wires, rowOf, stop) {
  for (const [common, other, step] of [[0, 1, -1], [1, 0, 1]]) {
    const long = wires.filter(({ stops }) => stops.length === 2 && rowOf(stops[1]) - rowOf(stops[0]) > 1);
    const keyOf = wire => (common ? wire.stops[1] : `${wire.stops[0]} ${wire.source.id}`);
    for (const [key, group] of grouped(long, keyOf)) {
      // Inside an open box the wires go to different places, so they must stay apart.
      if (group.length < LEAST_BUNDLE || (common && group[0].to.open)) continue;
      const turnOf = wire => rowOf(wire.stops[other]) + step;
      const turns = [...new Set(group.map(turnOf))].sort((a, b) => a - b);
      for (const wire of group) {
        const passed = turns.filter(row => (row - turnOf(wire)) * step >= 0);
        wire.stops.splice(1, 0, ...passed.map(row => stop(`trunk ${common} ${key} ${row}`, row)));
      }
    }
  }
}

// Parts that no wire joins would each start in the first row; weightless edges hold them in place.
function tieRows(graph, stop) {
  const parts = dagre.graphlib.alg.components(graph);
  for (const part of parts.length > 1 ? parts : []) {
    const top = part.reduce((a, b) => (graph.node(b).row < graph.node(a).row ? b : a));
    graph.setEdge(stop("anchor", -1), top, { minlen: graph.node(top).row + 1, weight: 0 });
  }
}

// A wire runs straight down through each row and bends only in the gaps, so it crosses no node.
function route(graph, wires) {
  const bands = new Map();
  for (const [row, members] of grouped(graph.nodes().map(name => graph.node(name)), stop => stop.row)) {
    bands.set(row, { y: members[0].y, reach: Math.max(...members.map(member => member.height)) / 2 });
  }
  for (const wire of wires) {
    const points = [], pass = (x, { y, reach }) => points.push({ x, y: y - reach }, { x, y: y + reach });
    const [first, last] = [graph.node(wire.stops[0]), graph.node(wire.stops.at(-1))];
    pass(first.x, bands.get(first.row));
    for (const [from, to] of pairs(wire.stops)) {
      const bends = graph.edge(from, to).points, end = graph.node(to);
      for (let row = graph.node(from).row + 1; row < end.row; row++) {
        const band = bands.get(row), distance = bend => Math.abs(bend.y - band.y);
        if (band) pass(bends.reduce((a, b) => (distance(b) < distance(a) ? b : a)).x, band);
      }
      pass(end.x, bands.get(end.row));
    }
    points[0].y = first.y + first.height / 2;
    points.at(-1).y = last.y - last.height / 2;
    wire.points = points;
  }
}
