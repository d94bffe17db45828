// The zone's charts.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { compact, count, duration, percent, resourceName, sum } from "./format.js";
import { card, choices } from "./parts.js";

const RANGES = [
  [15, "15 min"],
  [60, "1 h"],
  [360, "6 h"],
  [1440, "24 h"],
];
const COLOURS = 6;

export const minutesIn = (query) =>
  RANGES.find(([minutes]) => String(minutes) === query.minutes)?.[0] ?? 15;
export const rangeName = (query) => RANGES.find(([minutes]) => minutes === minutesIn(query))[1];
export const rangeChoices = (query) =>
  choices("Time range", "minutes", minutesIn(query), RANGES, { before: null });
export const answersIn = (point) => sum(Object.values(point.outcomes));
export const colourAt = (place) => `series-${Math.min(place + 1, COLOURS)}`;

/** Each [code, count] of the range, the commonest first. */
export function causesIn({ points }) {
  const totals = new Map();
  for (const [code, rejections] of points.flatMap((point) => Object.entries(point.rejections))) {
    totals.set(code, (totals.get(code) ?? 0) + rejections);
  }
  return [...totals].sort((a, b) => b[1] - a[1]);
}

function chartCard(series, title, unit, options) {
  return card(title, h("span.faint.small", unit), chart(series, { title, ...options }));
}

const each = ({ step }) => (step === 60 ? "a minute" : `in ${step / 60} minutes`);
const COUNTS = { stacked: true, format: count, tick: compact, least: 2 };

export function rejectionsChart(series) {
  const codes = causesIn(series).map(([code]) => code);
  const line = (name, place, some) => ({
    name,
    colour: colourAt(place),
    of: (point) => sum(some.map((code) => point.rejections[code] ?? 0)),
  });
  const lines = codes.slice(0, COLOURS - 1).map((code, place) => line(code, place, [code]));
  if (codes.length >= COLOURS) lines.push(line("others", COLOURS, codes.slice(COLOURS - 1)));
  return chartCard(series, "Rejections by cause", each(series), {
    ...COUNTS,
    lines,
    ifEmpty: "No rejections",
  });
}

export function trends(series, resources) {
  const outcome = (name, colour) => ({ name, colour, of: (point) => point.outcomes[name] });
  const answers = [
    outcome("placed", "series-1"),
    outcome("released", "series-3"),
    outcome("rejected", "fenced"),
  ];
  const others = (point) => answersIn(point) - sum(answers.map((line) => line.of(point) ?? 0));
  return h(
    "div.split.even",
    chartCard(series, "Packing density", "cores allocated", {
      lines: [
        { name: "on machines in use", colour: "series-1", of: (point) => point.density },
        { name: "in the whole zone", colour: "series-6", of: (point) => point.used?.cpu },
      ],
      format: percent,
      least: 1,
      ifEmpty: "No machines yet",
    }),
    chartCard(series, "Stranded resources", "share of the zone", {
      lines: resources.slice(0, COLOURS).map(({ name }, place) => ({
        name: resourceName(name),
        colour: colourAt(place),
        of: (point) => point.stranded?.[name],
      })),
      format: percent,
      least: 0.01,
      ifEmpty: "No machines yet",
    }),
    chartCard(series, "Throughput", `answers ${each(series)}`, {
      ...COUNTS,
      lines: [...answers, { name: "other", colour: "series-6", of: others }],
      ifEmpty: "No requests",
    }),
    chartCard(series, "Latency", "request to ledger", {
      lines: [
        { name: "median", colour: "series-1", of: (point) => point.median },
        { name: "99th percentile", colour: "series-2", of: (point) => point.p99 },
      ],
      format: duration,
      least: 0.01,
      ifEmpty: "No requests seen",
    }),
    chartCard(series, "Conflicts", "share of creates", {
      lines: [
        {
          name: "chosen again by the reconciler",
          colour: "series-4",
          of: (point) => (point.creates ? point.conflicts / point.creates : null),
        },
      ],
      format: percent,
      least: 0.01,
      ifEmpty: "No creates",
    }),
    rejectionsChart(series),
  );
}
