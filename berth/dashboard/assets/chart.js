// A chart over time, of lines or of stacked bars. The pointer or the arrow keys read off each step.

import { h, hideTip, showTip } from "./dom.js";
import { clock, sum } from "./format.js";
import { legendOf, swatch } from "./parts.js";

const HEIGHT = 100;
const FEW_POINTS = 3;

/** The least round number that is no smaller, and whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value * 0.9999);
}

function bars(columns, lines, top) {
  return columns.map((values, x) => {
    let y = HEIGHT;
    return values.map((value, n) => {
      const height = (value / top) * HEIGHT;
      y -= height;
      const shape = {
        x: x + 0.12,
        y,
        width: 0.76,
        height,
        style: `fill: var(--${lines[n].colour})`,
      };
      return height > 0 && h(x === columns.length - 1 ? "rect.bar.open" : "rect.bar", shape);
    });
  });
}

function curves(columns, lines, top) {
  return lines.map(({ colour }, n) => {
    const values = columns.map((column) => column[n]);
    const at = (x) => `${x + 0.5} ${(HEIGHT * (1 - values[x] / top)).toFixed(2)}`;
    const known = [...values.keys()].filter((x) => values[x] != null);
    const alone = known.filter(
      (x) => known.length <= FEW_POINTS || (values[x - 1] ?? values[x + 1]) == null,
    );
    const style = `stroke: var(--${colour})`;
    return [
      h("path.line", {
        d: known.map((x) => (values[x - 1] == null ? "M" : "L") + at(x)).join(""),
        style,
      }),
      h("path.dots", { d: alone.map((x) => `M${at(x)}h0.001`).join(""), style }),
    ];
  });
}

/** Each line is {name, colour, of(point)}. `least` is the lowest that the top of the scale may be. */
export function chart(
  { points, step },
  { title, lines, format, tick = format, least, stacked, ifEmpty },
) {
  const columns = points.map((point) =>
    lines.map((line) => line.of(point) ?? (stacked ? 0 : null)),
  );
  const highest = Math.max(0, ...(stacked ? columns.map(sum) : columns.flat()));
  const top = roundUp(Math.max(highest, least));
  const isEmpty = stacked ? !highest : columns.flat().every((value) => value == null);
  const last = points.length - 1;

  function describe(x, left, up) {
    const span = `${clock(points[x].start)} to ${x === last ? "now" : clock(points[x].start + step)}`;
    const row = (line, n) =>
      h("div.row.apart", h("span", swatch(line.colour), line.name), h("b", format(columns[x][n])));
    showTip(left, up, h("div.faint", span), lines.map(row));
  }
  function onpointermove({ currentTarget, clientX, clientY }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    describe(
      Math.max(Math.min(Math.floor(((clientX - left) / width) * points.length), last), 0),
      clientX,
      clientY,
    );
  }
  function onkeydown(event) {
    const [move, plot] = [{ ArrowLeft: -1, ArrowRight: 1 }[event.key], event.currentTarget];
    if (!move) return;
    event.preventDefault();
    plot.chosen = Math.max(Math.min((plot.chosen ?? points.length) + move, last), 0);
    const marks = plot.querySelectorAll(".column");
    marks.forEach((mark, x) => mark.toggleAttribute("data-chosen", x === plot.chosen));
    const { right, top } = marks[plot.chosen].getBoundingClientRect();
    describe(plot.chosen, right, top);
  }

  const drawing = h(
    "svg",
    {
      viewBox: `0 0 ${points.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    },
    h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${points.length}`).join("") }),
    (stacked ? bars : curves)(columns, lines, top),
    points.map((_, x) => h("rect.column", { x, width: 1, height: HEIGHT })),
  );
  const now = lines.map((line, n) => `${line.name} ${format(columns[last][n])}`).join(", ");
  const reading = { onpointermove, onkeydown, onpointerleave: hideTip, onblur: hideTip };
  return [
    h(
      "figure.chart",
      h(
        "div.up",
        [top, top / 2, 0].map((value) => h("span", value ? tick(value) : "0")),
      ),
      h(
        "div.plot",
        { tabindex: 0, role: "img", "aria-label": `${title}. Now: ${now}`, ...reading },
        drawing,
        isEmpty && h("p.nothing", h("span", ifEmpty)),
      ),
      h(
        "div.along",
        [0, points.length >> 1].map((x) => h("span", clock(points[x].start))),
        h("span", "now"),
      ),
    ),
    legendOf(lines.map((line) => [line.colour, line.name])),
  ];
}
