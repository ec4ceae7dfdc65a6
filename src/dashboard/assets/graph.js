// Draws exchanges, queues and the bindings between them.

import { byId, html, show, svg } from "./dom.js";
import { brief, count, idOf, nameOf, selects, visible } from "./format.js";
import { layOut } from "./layout.js";

/** @import {Edge, Explanation, GraphNode, Queue, State} from "./api.js" */
/** @import {Spot} from "./layout.js" */

const [WIDTH, HEIGHT, ROW, MARGIN] = [168, 44, 52, 4];
const [MIN_GAP, MAX_GAP, MIN_ZOOM] = [110, 260, 0.75];

/** As in the style sheet. For a finger, the graph scrolls and does not shrink. */
const touch = matchMedia("(width < 1000px), (pointer: coarse)");

/** @param {State} state @param {Explanation | null} explanation its way is lit up */
export function showGraph({ graph: { nodes, edges }, queues, selected }, explanation) {
  const drawn = nodes.filter((node) => node.is === "queue").length;
  const note = `${count(drawn)} of ${count(queues.total)} queues, from the top of the table; filter or sort to see others`;
  show(byId("graph-note"), drawn < queues.total && note);
  if (nodes.length === 0) return show(byId("graph"), html("p", { class: "empty" }, "Nothing to draw."));

  const ids = nodes.map(idOf);
  const arrows = edges.filter(({ from, to }) => idOf(from) !== idOf(to));
  const ends = arrows.map(
    ({ from, to }) => /** @type {[number, number]} */ ([ids.indexOf(idOf(from)), ids.indexOf(idOf(to))]),
  );
  const { spots, paths, columns, height } = layOut(nodes.length, ends, ROW);
  const spare = (byId("graph").clientWidth - 2 * MARGIN - columns * WIDTH) / Math.max(1, columns - 1);
  const gap = Math.floor(Math.max(MIN_GAP, Math.min(MAX_GAP, spare)));
  const width = columns * (WIDTH + gap) - gap + 2 * MARGIN;
  const zoom = Math.max(touch.matches ? 1 : MIN_ZOOM, Math.min(1, byId("graph").clientWidth / width));

  const way = wayOf(explanation);
  const tip = svg(
    "marker",
    {
      id: "tip",
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      markerWidth: 8,
      markerHeight: 8,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    svg("path", { d: "M0 0L8 4L0 8z" }),
  );
  const drawnEdges = arrows.map((edge, index) =>
    drawEdge(edge, paths[index], gap, way.has(`${idOf(edge.from)}\0${idOf(edge.to)}`)),
  );
  const picture = svg(
    "svg",
    {
      width: Math.round(width * zoom),
      viewBox: `0 0 ${width} ${height}`,
      class: explanation ? "explaining" : "",
    },
    tip,
    ...drawnEdges.map(([line]) => line),
    ...drawnEdges.map(([, label]) => label),
    ...nodes.map((node, index) => {
      const marks = [way.has(ids[index]) && "lit", selected && idOf(selected) === ids[index] && "selected"];
      return drawNode(
        node,
        left(spots[index], gap),
        spots[index].y - HEIGHT / 2,
        marks.filter(Boolean).join(" "),
      );
    }),
  );
  show(byId("graph"), picture);
}

/** @param {Spot} spot @param {number} gap */
const left = (spot, gap) => MARGIN + spot.column * (WIDTH + gap);

/** The ids of the nodes and edges that a message would pass. @param {Explanation | null} explanation */
function wayOf(explanation) {
  const way = new Set(explanation?.queues.map((name) => idOf({ is: "queue", name })));
  for (const { exchange, matched, alternate } of explanation?.hops ?? []) {
    const from = idOf({ is: "exchange", name: exchange });
    way.add(from);
    for (const { destination } of matched) way.add(`${from}\0${idOf(destination)}`);
    if (alternate !== null) way.add(`${from}\0${idOf({ is: "exchange", name: alternate })}`);
  }
  return way;
}

/** @param {GraphNode} node @param {number} x @param {number} y @param {string} marks */
function drawNode(node, x, y, marks) {
  const facts =
    node.is === "queue"
      ? queueFacts(node)
      : [
          node.kind,
          node.hidden > 0
            ? `${brief(node.hidden)} more bound`
            : node.published + node.forwarded > 0 && `${brief(node.in_rate)}/s`,
        ];
  const [worst, inset] = node.is === "queue" ? [node.troubles[0], 10] : [undefined, 16];
  return svg(
    "g",
    {
      class: `node ${node.is} ${worst ? `troubled ${worst}` : ""} ${marks}`,
      transform: `translate(${x} ${y})`,
      tabindex: 0,
      role: "button",
      ...selects(node),
    },
    svg("title", {}, `${node.is} ${nameOf(node)}`),
    svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: node.is === "queue" ? 4 : HEIGHT / 2 }),
    node.is === "queue" &&
      svg("rect", { class: "level", x: 1, y: HEIGHT - 4, width: (WIDTH - 2) * node.fill, height: 3 }),
    svg("text", { x: inset, y: 18, class: "title" }, shorten(nameOf(node), WIDTH - 2 * inset, "600 12px")),
    svg("text", { x: inset, y: 33 }, facts.filter(Boolean).join(" · ")),
  );
}

/** @param {Queue} queue */
function queueFacts({ troubles: [worst], ready, parked, in_rate }) {
  const trouble = worst === "parked" ? `${brief(parked)} parked` : worst;
  return [`${brief(ready)} ready`, trouble ?? `${brief(in_rate)}/s`];
}

/** @param {Edge} edge @param {Spot[]} path @param {number} gap @param {boolean} isLit */
function drawEdge(edge, path, gap, isLit) {
  const isForward = path[0].column < path[1].column;
  // An edge that points back runs a little lower, clear of one that goes the other way.
  const [leave, enter, drop] = isForward ? [WIDTH, 0, 0] : [0, WIDTH, 10];
  const legs = path.slice(1).map((to, step) => {
    const from = path[step];
    return { x1: left(from, gap) + leave, y1: from.y + drop, x2: left(to, gap) + enter, y2: to.y + drop };
  });
  const d = legs.map(
    ({ x1, y1, x2, y2 }, step) =>
      `${step ? "L" : "M"}${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`,
  );
  const marks = `edge ${edge.is === "binding" ? "" : "detour"} ${isLit ? "lit" : ""}`;
  const line = svg("path", { class: marks, d: d.join(""), "marker-end": "url(#tip)" });

  const more = edge.count - edge.labels.length;
  const keys = [...edge.labels.filter(Boolean).map(visible), ...(more > 0 ? [`+${more}`] : [])];
  const text = edge.is === "binding" ? keys.join(", ") : edge.is;
  // Labels stand where the first leg ends. Of many that end together, only the first two have room.
  const { x2, y2 } = legs[0];
  const lift = isForward ? [-5, 13][path[1].before.indexOf(path[0])] : 13;
  const place = { x: x2 + (isForward ? -11 : 11), y: y2 + lift, "text-anchor": isForward ? "end" : "start" };
  line.append(svg("title", {}, text));
  return [
    line,
    lift !== undefined &&
      svg("text", { class: marks, ...place }, shorten(text, gap - 14, "11px"), svg("title", {}, text)),
  ];
}

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/**
 * Cuts the middle out, since names differ most at their ends.
 * @param {string} text @param {number} room in pixels @param {string} size as in the style sheet
 */
function shorten(text, room, size) {
  ruler.font = `${size} system-ui, sans-serif`;
  const characters = [...text];
  let shown = text;
  for (
    let half = Math.min(characters.length >> 1, 30);
    half > 0 && ruler.measureText(shown).width > room;
    half--
  ) {
    shown = `${characters.slice(0, half).join("")}…${characters.slice(-half).join("")}`;
  }
  return shown;
}
