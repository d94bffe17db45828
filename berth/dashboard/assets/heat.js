// The heat map: a tile for each cluster, rack or machine, with its machines painted on a canvas.

import { h, hideTip, showTip } from "./dom.js";
import { count, percent, plural, resourceName, sum } from "./format.js";
import { card, choices, faint, legendOf, meter, pager, pill, rackName, statePills, track } from "./parts.js";
import { link } from "./route.js";

const STATES = ["enabled", "cordoned", "draining", "unreachable", "fenced"];
const ABSENT = 255;
/** The highest level of each colour. They are finer at the top, where a packed zone's machines are. */
const BANDS = [
  [0, "empty", "0%"], [40, "heat-1", "≤ 40%"], [70, "heat-2", "≤ 70%"], [90, "heat-3", "≤ 90%"],
  [99, "heat-4", "< 100%"], [100, "heat-5", "100%"],
];
const COLOURS = [...BANDS.map(([, colour]) => colour), ...STATES.slice(1)];
const MAP_PIXELS = 170_000;
const SMALLEST_TILE = 104;
const TILE_EDGES = 16;

const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const colourOf = (level) => BANDS.find(([highest]) => level <= highest)?.[1] ?? "empty";
const levelText = (level) => (level === ABSENT ? "none" : `${level}%`);

/** Call it whenever the page, its width or its theme has changed. */
export function paintAll() {
  const canvases = [...document.querySelectorAll("canvas")];
  if (!canvases.length) return;
  const probe = document.body.appendChild(h("span"));
  const palette = {};
  for (const name of COLOURS) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  // All widths are read first, so that the page is laid out once.
  const widths = canvases.map((canvas) => canvas.clientWidth);
  canvases.forEach((canvas, n) => canvas.paint(canvas, widths[n], palette));
}

function mosaic(group, { per_cell, by }, wanted) {
  const [levels, states] = [bytes(group.cell_levels), bytes(group.cell_states)];
  const rack = group.rack_size / per_cell;

  /** Where it can, a row holds whole racks. */
  function grid(width) {
    const fitting = Math.max(Math.floor(width / wanted), 1);
    const unit = Number.isInteger(rack) && rack > 1 && rack <= fitting * 1.4 ? rack : Math.min(fitting, 5);
    const columns = Math.max(Math.round(fitting / unit), 1) * unit;
    return [columns, Math.max(Math.floor(((width + 1) / columns) * devicePixelRatio), 2) / devicePixelRatio];
  }

  function paint(canvas, width, palette) {
    const [[columns, pitch], scale] = [grid(width), devicePixelRatio];
    const height = Math.ceil(levels.length / columns) * pitch;
    [canvas.width, canvas.height, canvas.style.height] = [width * scale, height * scale, `${height}px`];
    const pen = canvas.getContext("2d");
    const side = pitch - (pitch > 12 ? 2 : 1);
    pen.scale(scale, scale);
    levels.forEach((level, n) => {
      const [x, y] = [(n % columns) * pitch, Math.floor(n / columns) * pitch];
      pen.fillStyle = palette[states[n] ? STATES[states[n]] : colourOf(level)];
      pen.fillRect(x, y, side, side);
      // A state has a hole, so that it does not rest on colour alone. An absent resource is a frame.
      const hole = states[n] && side > 5 ? Math.round(side / 3) : level === ABSENT && !states[n] && 1;
      if (hole) pen.clearRect(x + hole, y + hole, side - 2 * hole, side - 2 * hole);
    });
  }
  function cellAt({ offsetX, offsetY, currentTarget }) {
    const [columns, pitch] = grid(currentTarget.clientWidth);
    const column = Math.floor(offsetX / pitch);
    const cell = Math.floor(offsetY / pitch) * columns + column;
    return column < columns && cell >= 0 && cell < levels.length ? cell : null;
  }
  function onpointermove(event) {
    const cell = cellAt(event);
    if (cell === null) return hideTip();
    const machines = Math.min(per_cell, group.machines - cell * per_cell);
    const name = group.machine_ids?.[cell] ?? `${plural(machines, "machine")} in ${rackName(group.name)}`;
    const state = states[cell] > 0 && pill(STATES[states[cell]]);
    showTip(event.clientX, event.clientY, h("div.row", h("b", name), state), faint(`${measureOf(by)}: ${levelText(levels[cell])}`));
  }
  function onclick(event) {
    const id = group.machine_ids?.[cellAt(event)];
    if (id === undefined || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    location.hash = link("machine", { id });
  }
  return h("canvas", { paint, onpointermove, onclick, onpointerleave: hideTip, "aria-hidden": "true" });
}

function measureOf(by) {
  if (by === "fullest") return "Fullest resource";
  return by === "stranded" ? "Most stranded resource" : `${resourceName(by)} allocated`;
}

function machineBody(group) {
  const one = ({ name, used, usable }) =>
    meter(resourceName(name), track([used / usable, colourOf(Math.ceil((100 * used) / usable) || 0)]), percent(Math.round((100 * used) / usable) / 100));
  return [group.resources.map(one), h("div.row.apart", faint(plural(group.vms, "VM")), Object.keys(group.states).map((state) => pill(state)))];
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
  const width = kind === "machine" ? 190 : Math.max(Math.sqrt(most * 1.6) * pitch + TILE_EDGES, SMALLEST_TILE);
  const isRoomy = width > 130;

  function tile(group) {
    const [name, level] = [rackName(group.name), levelText(group.level)];
    const contents = `${plural(group.machines, "machine")}, ${plural(group.vms, "VM")}`;
    const states = Object.entries(group.states).map(([state, machines]) => `, ${count(machines)} ${state}`).join("");
    return h(
      "a.tile",
      { href: linkTo(group.name), "data-key": group.name, "aria-label": `${name}: ${level}, ${contents}${states}` },
      h("header", { title: `${name}: ${contents}${states}` }, h("b", name), faint(level)),
      kind === "machine"
        ? machineBody(group)
        : [mosaic(group, map, pitch), isRoomy && h("div.row", states ? statePills(group.states) : faint(plural(group.vms, "VM")))],
    );
  }

  const measures = [["fullest", "Fullest"], ...resources.map(({ name }) => [name, resourceName(name)]), ["stranded", "Stranded"]];
  const square = map.per_cell > 1 ? `${map.per_cell} neighbouring machines` : "a machine";
  const bands = BANDS.map(([, ...entry]) => entry);
  return card(
    `${kind[0].toUpperCase()}${kind.slice(1)}s`,
    choices("Colour by", "by", map.by, measures),
    h("div.tiles", { style: `--tile: ${Math.ceil(width)}px`, onkeydown }, map.groups.map(tile)),
    pager(map),
    kind !== "machine" && [
      h("div.row.apart", legendOf(bands), legendOf(STATES.slice(1).map((state) => [state, state]))),
      h("p.faint.small", `${measureOf(map.by)}. A square is ${square}.`),
    ],
  );
}
