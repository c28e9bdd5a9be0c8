// Places a small graph in columns, so that its links run from left to right and cross no box.

/** @typedef {{from: string, to: string}} Link */
/** @typedef {{name?: string, column: number, y: number, before: Stop[]}} Stop A box, or a link's lane through a column. */

const BOX_ROOM = 38;
const LANE_ROOM = 16;

/**
 * Each name's column: one past the furthest that leads to it. A link that closes a cycle is ignored.
 * @param {string[]} names
 * @param {Link[]} links
 * @param {(name: string) => number} least
 */
function columnsOf(names, links, least) {
  /** @type {Map<string, number>} */
  const columns = new Map();
  /** @type {(name: string) => number} */
  const columnOf = (name) => {
    const known = columns.get(name);
    if (known !== undefined) return known;
    columns.set(name, -1);
    const sources = links.filter((it) => it.to === name);
    const after = sources.map((it) => columnOf(it.from) + 1);
    const column = Math.max(least(name), ...after);
    columns.set(name, column);
    return column;
  };
  return names.map(columnOf);
}

/** @param {Stop} stop */
const room = (stop) => (stop.name === undefined ? LANE_ROOM : BOX_ROOM);

/** @param {Stop} stop */
const wish = ({ before }) =>
  before.length > 0
    ? before.reduce((sum, it) => sum + it.y, 0) / before.length
    : Number.MAX_VALUE;

/**
 * @template {Link} L
 * @param {string[]} names
 * @param {L[]} links Between two different names.
 * @param {(name: string) => number} least The first column that a name may have.
 */
export function layOut(names, links, least) {
  /** @type {Stop[]} */
  const boxes = columnsOf(names, links, least).map((column, index) => ({
    name: names[index],
    column,
    y: 0,
    before: [],
  }));
  const stops = [...boxes];
  const routes = links.map((link) => {
    const ends = [link.from, link.to].map((it) => boxes[names.indexOf(it)]);
    const isBackwards = ends[0].column > ends[1].column;
    const [first, last] = isBackwards ? ends.reverse() : ends;
    const way = [first];
    for (let column = first.column + 1; column < last.column; column++)
      way.push({ column, y: 0, before: way.slice(-1) });
    stops.push(...way.slice(1));
    last.before.push(...way.slice(-1));
    return { link, way: [...way, last], isBackwards };
  });

  /** @param {Stop} stop */
  const leadsOn = (stop) =>
    Number(stops.some((it) => it.before.includes(stop)));
  const columns = 1 + Math.max(...boxes.map((it) => it.column));
  let height = 0;
  for (let column = 0; column < columns; column++) {
    const here = stops.filter((it) => it.column === column);
    let end = 0;
    // Among equals, those that lead on come last, beside the lanes that they will meet.
    here.sort((a, b) => wish(a) - wish(b) || leadsOn(a) - leadsOn(b));
    for (const stop of here) {
      const wanted = stop.before.length > 0 && column > 1 ? wish(stop) : 0;
      stop.y = Math.max(end + room(stop) / 2, wanted);
      end = stop.y + room(stop) / 2;
    }
    height = Math.max(height, end);
  }
  // The first column has nothing before it to line up with.
  for (const box of boxes.filter((it) => it.column === 0)) {
    const next = stops.filter((it) => it.before.includes(box));
    if (next.length > 0) box.y = wish({ ...box, before: next });
  }
  return { boxes, routes, columns, height };
}
