// The pieces that pages are made of.

import { h } from "./dom.js";
import { amount, count, dateAndClock, dateOf, percent, resourceName } from "./format.js";
import { here, link } from "./route.js";

const TONES = new Map(
  Object.entries({
    good: "enabled placed running finished succeeded moved resized adopted done confirmed",
    warn: "waiting queued preempted returned restarted stopping away stop_ordered left_behind",
    bad: "rejected failed refused lost held stranded at_risk",
    busy: "moving starting upgrading",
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

/** Each leads into the zone that is shown, unless it is given another. */
const named = (text, page, parameters, zone) =>
  text && h("a", { href: link(page, { ...(zone && { zone }), ...parameters }) }, text);
export const machineLink = (id, zone) => named(id, "machine", { id }, zone);
export const vmLink = (tenant, id, zone) => named(id, "vm", { tenant, id }, zone);
export const requestLink = (tenant, id, zone) => named(id, "request", { tenant, id }, zone);
export const tenantLink = (tenant, zone) => named(tenant, "tenant", { tenant }, zone);
export const clusterLink = (cluster, zone) => named(cluster, "cluster", { cluster }, zone);
export const rackName = (rack) => rack || "No rack";
export const rackLink = (cluster, rack, zone) =>
  named(rackName(rack), "rack", { cluster, rack }, zone);
export const zoneLink = (zone) => named(zone, "", {}, zone);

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
export function choices(label, parameter, chosen, options, resets = {}) {
  const option = ([value, text]) =>
    h(
      "a",
      {
        href: here({ [parameter]: value, ...resets }),
        "aria-current": value === chosen && "true",
      },
      text,
    );
  return h("div.choices", { role: "group", "aria-label": label }, options.map(option));
}

/** A link to other rows of a card, which it brings back to its top. */
export function turn(changes, text) {
  function onclick({ currentTarget }) {
    const card = currentTarget.closest(".card");
    if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
  }
  return h("a", { href: here(changes), onclick }, text);
}

export function pager({ page, pages, total }, parameter = "page") {
  const step = (to, text) => to >= 1 && to <= pages && turn({ [parameter]: to }, text);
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

/** What is not allocated of a resource, each as [amount, colour, text]. */
export function roomIn({ reserved = 0, free, stranded, out_of_service }) {
  return [
    [reserved, "series-3", "reserved"],
    [stranded, "stranded", "stranded"],
    [free - stranded, "empty", stranded > 0 ? "otherwise free" : "free"],
    [out_of_service, "out", "out of service"],
  ];
}

/** A resource's bar, with the amount of each of its parts beneath. `held` is a part of `used`. */
export function resourceMeter(resource, bar, held = 0) {
  const { name, used, usable } = resource;
  const entries = [
    [used - held, "heat-4", "allocated"],
    [held, "series-4", "held for a move or a stop"],
    ...roomIn(resource),
  ].filter(([part]) => part > 0);
  return meter(
    resourceName(name),
    h("div", bar, legendOf(entries.map(([n, colour, text]) => [colour, `${amount(name, n)} ${text}`]))),
    `${amount(name, used, usable)} · ${percent(used / usable)}`,
  );
}

export function resourceMeters(resources) {
  function one(resource) {
    const parts = [[resource.used, "heat-4"], ...roomIn(resource)];
    const bar = track(...parts.map(([part, colour]) => [part / resource.usable, colour]));
    return resourceMeter(resource, bar);
  }
  return h("div.meters.parted.small", resources.map(one));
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
