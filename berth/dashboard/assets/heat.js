// The heat map: a tile for each cluster, rack or machine.

import { h } from "./dom.js";
import { capital, count, percent, plural, resourceName, sum } from "./format.js";
import { BANDS, colourOf, measureOf, mosaic, STATES } from "./mosaic.js";
import {
  card,
  choices,
  faint,
  legendOf,
  meter,
  pager,
  pill,
  rackName,
  statePills,
  track,
} from "./parts.js";

const MAP_PIXELS = 170_000;
const SMALLEST_TILE = 104;
const TILE_EDGES = 16;
const SHARES = [
  [null, "Allocated"],
  ["stranded", "Stranded"],
];

/** It says which resource is stranded, unless one was chosen. */
function levelOf({ share, resource }, by) {
  if (share === null) return "none";
  const isNamed = by.stranded && by.resource === null && share > 0;
  return `${isNamed ? `${resourceName(resource)} ` : ""}${percent(share)}`;
}

function machineBody(group, by) {
  function one({ name, used, stranded, usable, out_of_service }) {
    const share = (by.stranded ? stranded : used) / usable;
    const colour = by.stranded ? "stranded" : colourOf(Math.ceil(100 * share));
    const out = [by.stranded ? 0 : out_of_service / usable, "out"];
    return meter(resourceName(name), track([share, colour], out), percent(share));
  }
  return [
    group.resources.map(one),
    h(
      "div.row.apart",
      faint(plural(group.vms, "VM")),
      Object.keys(group.states).map((state) => pill(state)),
    ),
  ];
}

/** The arrow keys go from tile to tile. */
function onkeydown(event) {
  const tiles = [...event.currentTarget.children];
  const across = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
  const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  const next = move && !event.altKey && tiles[tiles.indexOf(document.activeElement) + move];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

/** `kind` is what a tile is: cluster, rack or machine. `linkTo` gives a tile's address. */
export function heatMap(map, resources, kind, linkTo) {
  const cells = map.groups.map((group) => Math.ceil(group.machines / map.per_cell));
  const most = Math.max(...cells);
  const pitch = Math.max(Math.min(Math.floor(Math.sqrt(MAP_PIXELS / sum(cells))), 32), 4);
  const width =
    kind === "machine" ? 190 : Math.max(Math.sqrt(most * 1.6) * pitch + TILE_EDGES, SMALLEST_TILE);
  const isRoomy = width > 130;

  function tile(group) {
    const [name, level] = [rackName(group.name), levelOf(group, map.by)];
    const contents = `${plural(group.machines, "machine")}, ${plural(group.vms, "VM")}`;
    const states = Object.entries(group.states)
      .map(([state, machines]) => `, ${count(machines)} ${state}`)
      .join("");
    const gravest = STATES.findLast((state) => group.states[state]);
    return h(
      "a.tile",
      {
        href: linkTo(group.name),
        "data-key": group.name,
        style: gravest ? `border-color: var(--${gravest})` : "",
        "aria-label": `${name}: ${level}, ${contents}${states}`,
      },
      h("header", { title: `${name}: ${contents}${states}` }, h("b", name), faint(level)),
      kind === "machine"
        ? machineBody(group, map.by)
        : [
            mosaic(group, map, pitch),
            isRoomy &&
              h("div.row", states ? statePills(group.states) : faint(plural(group.vms, "VM"))),
          ],
    );
  }

  const measures = [[null, "Highest"], ...resources.map(({ name }) => [name, resourceName(name)])];
  const square = map.per_cell > 1 ? `${map.per_cell} neighbouring machines` : "a machine";
  const bands = BANDS.map(([, ...entry]) => entry);
  return card(
    `${capital(kind)}s`,
    h(
      "div.row",
      choices("Resource", "by", map.by.resource, measures),
      choices("Share", "share", map.by.stranded ? "stranded" : null, SHARES),
    ),
    kind !== "machine" &&
      h("div.row.apart", legendOf(bands), legendOf(STATES.slice(1).map((state) => [state, state]))),
    h("div.tiles", { style: `--tile: ${Math.ceil(width)}px`, onkeydown }, map.groups.map(tile)),
    pager(map),
    kind !== "machine" && h("p.faint.small", `${measureOf(map.by)}. A square is ${square}.`),
  );
}
