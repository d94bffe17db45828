// The pieces that pages are made of.

import { h } from "./dom.js";
import { amount, count, dateAndClock, dateOf, percent, resourceName } from "./format.js";
import { here, link } from "./route.js";

const TONES = new Map(
  Object.entries({
    good: "enabled placed running finished succeeded moved resized adopted",
    warn: "waiting queued preempted returned restarted stranded stopping away stop_ordered left_behind",
    bad: "rejected failed refused lost held",
    busy: "moving",
    cordoned: "cordoned",
    draining: "draining",
    unreachable: "unreachable",
    fenced: "fenced",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])),
);

export const pill = (word, text = word) => h(`span.pill.${TONES.get(word) ?? ""}`, text);
export const faint = (...text) => h("span.faint", text);
export const notice = (tone, ...text) =>
  h(`p.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, text);
export const nothing = (title, ...text) => h("p.nothing", h("strong", title), text);
export const swatch = (colour) => h("span.swatch", { style: `background: var(--${colour})` });
export const when = (time) => h("time", { title: dateOf(time).toUTCString() }, dateAndClock(time));

export const machineLink = (id) => id && h("a", { href: link("machine", { id }) }, id);
export const vmLink = (tenant, id) => id && h("a", { href: link("vm", { tenant, id }) }, id);
export const requestLink = (tenant, id) =>
  id && h("a", { href: link("request", { tenant, id }) }, id);
export const clusterLink = (cluster) => h("a", { href: link("cluster", { cluster }) }, cluster);
export const rackName = (rack) => rack || "No rack";
export const rackLink = (cluster, rack) =>
  h("a", { href: link("rack", { cluster, rack }) }, rackName(rack));

export function card(title, aside, ...body) {
  return h("section.card", { "data-key": title }, h("div.row.apart", h("h2", title), aside), body);
}

export function heading(crumbs, kind, name, ...pills) {
  const trail = h(
    "nav.crumbs.small",
    { "aria-label": "Breadcrumbs" },
    h("a", { href: link("") }, "Zone"),
    crumbs,
    kind,
  );
  return h("div.heading", trail, h("div.row", h("h1", name), pills));
}

export function stat(label, value, note) {
  return h(
    "div.card",
    h("span.faint.small", label),
    h("strong", value),
    h("span.faint.small", note),
  );
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Each column is [title, cell of a row]. A title that starts with # is of numbers. Empty columns go. */
export function table(rows, columns, ifEmpty) {
  if (!rows.length) return ifEmpty;
  const cells = columns.map(([, cell]) => rows.map((row) => h("td", [cell(row)])));
  const used = [...columns.keys()].filter((n) => cells[n].some((cell) => cell.firstChild));
  const kind = (n) => (columns[n][0][0] === "#" ? ".number" : "");
  const head = used.map((n) =>
    h(`th${kind(n)}`, { scope: "col" }, kind(n) ? columns[n][0].slice(1) : columns[n][0]),
  );
  const body = rows.map((_, row) =>
    h(
      "tr",
      used.map((n) => h(`td${kind(n)}`, [...cells[n][row].childNodes])),
    ),
  );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Links that set a parameter to one of [value, label]. */
export function choices(label, parameter, chosen, options) {
  const option = ([value, text]) =>
    h(
      "a",
      {
        href: here({ [parameter]: value }),
        "aria-current": String(value) === String(chosen) && "true",
      },
      text,
    );
  return h("div.choices", { role: "group", "aria-label": label }, options.map(option));
}

export function pager({ page, pages, total }, parameter = "page") {
  const step = (to, text) =>
    to >= 1 && to <= pages && h("a", { href: here({ [parameter]: to }) }, text);
  const where = faint(`Page ${page} of ${count(pages)}, ${count(total)} in all`);
  return (
    pages > 1 &&
    h(
      "nav.row.small",
      { "aria-label": "Pages" },
      step(page - 1, "‹ Previous"),
      where,
      step(page + 1, "Next ›"),
    )
  );
}

/** Each part is [share, colour]. */
export function track(...parts) {
  const part = ([share, colour]) =>
    h("span", { style: `width: ${Math.min(share, 1) * 100}%; background: var(--${colour})` });
  return h("div.track", parts.map(part));
}

export const meter = (label, bar, value) =>
  h("div.meter", h("span", label), bar, h("span.faint", value));

export function resourceMeters(resources) {
  const one = ({ name, used, usable, stranded }) =>
    meter(
      resourceName(name),
      track([used / usable, "heat-4"], [stranded / usable, "stranded"]),
      `${amount(name, used, usable)} · ${percent(used / usable)}`,
    );
  const legend = [
    ["heat-4", "allocated or held"],
    ["stranded", "stranded"],
    ["empty", "free"],
  ];
  return [h("div.meters.worded.small", resources.map(one)), legendOf(legend)];
}

/** Each entry is [colour, text]. */
export function legendOf(entries) {
  return h(
    "div.legend",
    entries.map(([colour, text]) => h("span", swatch(colour), text)),
  );
}

export function statePills(states) {
  return Object.entries(states)
    .reverse()
    .map(([state, machines]) => pill(state, `${count(machines)} ${state}`));
}
