// Machines as coloured squares on a canvas.

import { h, hideTip, showTip } from "./dom.js";
import { plural, resourceName } from "./format.js";
import { faint, pill, rackName } from "./parts.js";
import { link } from "./route.js";

export const STATES = ["enabled", "cordoned", "draining", "unreachable", "fenced"];
const ABSENT = 255;
/** The highest level of each colour. They are finer at the top, where packed machines are. */
export const BANDS = [
  [0, "empty", "0%"],
  [40, "heat-1", "≤ 40%"],
  [70, "heat-2", "≤ 70%"],
  [90, "heat-3", "≤ 90%"],
  [99, "heat-4", "< 100%"],
  [100, "heat-5", "100%"],
];
const COLOURS = [...BANDS.map(([, colour]) => colour), ...STATES.slice(1)];

const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
export const colourOf = (level) => BANDS.find(([highest]) => level <= highest)?.[1] ?? "empty";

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

/** `wanted` is about how many pixels lie from one square to the next. */
export function mosaic(group, { per_cell, by, names }, wanted) {
  const [levels, states] = [bytes(group.cell_levels), bytes(group.cell_states)];
  const resources = bytes(group.cell_resources);
  const rack = group.rack_size / per_cell;

  /** Where it can, a row holds whole racks. */
  function grid(width) {
    const fitting = Math.max(Math.floor(width / wanted), 1);
    const unit =
      Number.isInteger(rack) && rack > 1 && rack <= fitting * 1.4 ? rack : Math.min(fitting, 5);
    const columns = Math.max(Math.floor(fitting / unit + 0.3), 1) * unit;
    return [
      columns,
      Math.max(Math.floor(((width + 1) / columns) * devicePixelRatio), 2) / devicePixelRatio,
    ];
  }

  function paint(canvas, width, palette) {
    const [[columns, pitch], scale] = [grid(width), devicePixelRatio];
    const height = Math.ceil(levels.length / columns) * pitch;
    [canvas.width, canvas.height, canvas.style.height] = [
      width * scale,
      height * scale,
      `${height}px`,
    ];
    const pen = canvas.getContext("2d");
    const side = pitch - (pitch > 12 ? 2 : 1);
    pen.scale(scale, scale);
    levels.forEach((level, n) => {
      const [x, y] = [(n % columns) * pitch, Math.floor(n / columns) * pitch];
      pen.fillStyle = palette[states[n] ? STATES[states[n]] : colourOf(level)];
      pen.fillRect(x, y, side, side);
      // A state has a hole, so that it does not rest on colour alone.
      // A machine that lacks the resource is only a frame.
      const hole =
        states[n] && side > 5 ? Math.round(side / 3) : level === ABSENT && !states[n] && 1;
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
    const name =
      group.machine_ids?.[cell] ?? `${plural(machines, "machine")} in ${rackName(group.name)}`;
    const state = states[cell] > 0 && pill(STATES[states[cell]]);
    const resource = levels[cell] % ABSENT ? names[resources[cell]] : by.resource;
    const level = levels[cell] === ABSENT ? "none" : `${levels[cell]}%`;
    showTip(
      event.clientX,
      event.clientY,
      h("div.row", h("b", name), state),
      faint(`${measureOf({ ...by, resource })}: ${level}`),
    );
  }
  function onclick(event) {
    const id = group.machine_ids?.[cellAt(event)];
    if (id === undefined || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    location.hash = link("machine", { id });
  }
  return h("canvas", {
    paint,
    onpointermove,
    onclick,
    onpointerleave: hideTip,
    "aria-hidden": "true",
  });
}

export function measureOf({ resource, stranded }) {
  if (resource === null) return stranded ? "Most stranded resource" : "Fullest resource";
  return `${resourceName(resource)} ${stranded ? "stranded" : "allocated"}`;
}
