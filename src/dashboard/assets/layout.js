// Places a directed graph in columns, by Sugiyama's method: break the cycles, rank the nodes, give
// each long edge a waypoint in every column that it crosses, and put each node near its neighbours.

/** @typedef {{column: number, y: number, height: number, before: Spot[], after: Spot[]}} Spot */

const SWEEPS = 4;

/**
 * @param {number} count how many nodes there are
 * @param {[from: number, to: number][]} edges none from a node to itself
 * @param {number} rowHeight
 * @returns {{spots: Spot[], paths: Spot[][], columns: number, height: number}} a spot for each node,
 *   and for each edge the spots from its start to its end
 */
export function layOut(count, edges, rowHeight) {
  const order = topologicalOrder(count, edges);
  const isBackward = edges.map(([from, to]) => order.indexOf(from) > order.indexOf(to));
  const forward = edges.map(([from, to], index) => (isBackward[index] ? [to, from] : [from, to]));

  /** @type {(column: number, height: number) => Spot} */
  const spot = (column, height) => ({ column, y: 0, height, before: [], after: [] });
  const spots = order.map(() => spot(0, rowHeight));
  for (const node of order) {
    for (const [from, to] of forward) {
      if (from === node) spots[to].column = Math.max(spots[to].column, spots[from].column + 1);
    }
  }

  const paths = forward.map(([from, to], index) => {
    const path = [spots[from]];
    for (let column = spots[from].column + 1; column < spots[to].column; column++)
      path.push(spot(column, rowHeight / 3));
    path.push(spots[to]);
    path.slice(1).forEach((next, step) => {
      path[step].after.push(next);
      next.before.push(path[step]);
    });
    return isBackward[index] ? path.reverse() : path;
  });

  const all = [...new Set([...spots, ...paths.flat()])];
  const columns = Array.from({ length: Math.max(...all.map((spot) => spot.column)) + 1 }, (_, column) =>
    all.filter((spot) => spot.column === column),
  );
  const height = Math.max(...columns.map((column) => column.reduce((sum, spot) => sum + spot.height, 0)));
  for (const column of columns) stack(column, height);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of columns.slice(1)) follow(column, "before", height);
    for (const column of columns.toReversed().slice(1)) follow(column, "after", height);
  }
  for (const column of columns.slice(1)) follow(column, "before", height);
  return { spots, paths, columns: columns.length, height };
}

/**
 * An order in which only edges that close a cycle point back. Nodes that nothing feeds are searched
 * first, so that a retry loop is cut where it returns.
 * @param {number} count @param {[number, number][]} edges
 */
function topologicalOrder(count, edges) {
  const seen = new Set();
  /** @type {number[]} */
  const order = [];
  const visit = (/** @type {number} */ node) => {
    if (seen.has(node)) return;
    seen.add(node);
    for (const [from, to] of edges) if (from === node) visit(to);
    order.unshift(node);
  };
  const nodes = [...Array(count).keys()];
  [...nodes.filter((node) => !edges.some(([, to]) => to === node)), ...nodes].forEach(visit);
  return order;
}

/** @param {Spot[]} column @param {"before" | "after"} side @param {number} height */
function follow(column, side, height) {
  for (const spot of column.filter((spot) => spot[side].length > 0)) {
    spot.y = spot[side].reduce((sum, other) => sum + other.y, 0) / spot[side].length;
  }
  stack(
    column.sort((a, b) => a.y - b.y),
    height,
  );
}

/**
 * Moves spots apart until none overlap. Those that collide become one block around their mean.
 * @param {Spot[]} column @param {number} height
 */
function stack(column, height) {
  /** @type {{spots: Spot[], top: number, height: number}[]} */
  const blocks = [];
  for (let spots of column.map((spot) => [spot])) {
    for (;;) {
      const size = spots.reduce((sum, spot) => sum + spot.height, 0);
      const middle = spots.reduce((sum, spot) => sum + spot.y, 0) / spots.length;
      const top = Math.max(0, Math.min(middle - size / 2, height - size));
      const last = blocks.at(-1);
      if (!last || last.top + last.height <= top) {
        blocks.push({ spots, top, height: size });
        break;
      }
      spots = [...last.spots, ...spots];
      blocks.pop();
    }
  }
  for (let { spots, top } of blocks) {
    for (const spot of spots) {
      spot.y = top + spot.height / 2;
      top += spot.height;
    }
  }
}
