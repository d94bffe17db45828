// The zone's tenants, and one tenant's quota, usage and VMs.

import { h } from "../dom.js";
import { amount, count, fraction, percent, resourceName, size } from "../format.js";
import {
  card,
  choices,
  faint,
  heading,
  meter,
  nothing,
  pager,
  pill,
  table,
  tenantLink,
  track,
  turn,
  when,
} from "../parts.js";
import { link } from "../route.js";
import { RESERVATIONS, vmColumns } from "../states.js";

const NEARLY_FULL = 0.9;
const STATES = ["waiting", "starting", "running", "stopped", "moving", "stranded", "gone"];
const DAYS = [
  ["1", "24 h"],
  ["7", "7 days"],
  ["30", "30 days"],
];
const daysIn = (query) => DAYS.find(([days]) => days === query.days)?.[0] ?? "1";
const nameOf = (resource) => (resource === "vms" ? "VMs" : resourceName(resource));

/** Each resource that is held or limited. With no limit, it has no `share`. */
function quotaIn(tenant) {
  const [held, limits] = [tenant.held, tenant.limits].map((all) => new Map(Object.entries(all)));
  return [...new Set(["vms", ...held.keys(), ...limits.keys()])].map((name) => {
    const [used, limit] = [held.get(name) ?? 0, limits.get(name)];
    const amounts = limit === undefined ? [used] : [used, limit];
    const text = name === "vms" ? amounts.map(count).join(" of ") : amount(name, ...amounts);
    return { name, text, share: limit === undefined ? null : limit ? used / limit : 1 };
  });
}

function tightest(tenant) {
  const limited = quotaIn(tenant).filter(({ share }) => share !== null);
  const [{ name, share } = {}] = limited.sort((a, b) => b.share - a.share);
  return name ? pill(share >= NEARLY_FULL && "waiting", `${nameOf(name)} ${percent(share)}`) : faint("none");
}

const TENANTS = [
  ["Tenant", (row) => tenantLink(row.tenant)],
  ["#VMs", (row) => count(row.held.vms ?? 0)],
  ["Holds", (row) => size({ ...row.held, vms: 0 })],
  ["Tightest quota", tightest],
];

export const tenants = {
  load: ({ ask, query: { page } }) => ask("tenants", { page }),
  show: (found) => [
    h("h1", "Tenants"),
    card(
      "What each holds",
      h("span.faint.small", "As quotas count it, with stranded and reserved VMs"),
      table(found.rows, TENANTS, nothing("No tenant has a VM, a reservation or a quota yet")),
      pager(found),
    ),
  ],
};

function quotaCard(found) {
  const one = ({ name, text, share }) =>
    meter(
      nameOf(name),
      share === null ? faint("no limit") : track([share, share >= NEARLY_FULL ? "series-2" : "heat-4"]),
      share === null ? text : `${text} · ${percent(share)}`,
    );
  const isShared = !found.has_own_quota && Object.keys(found.limits).length > 0;
  return card(
    "Quota",
    isShared && h("span.faint.small", "That of each tenant with none of its own"),
    h("div.meters.worded.small", quotaIn(found).map(one)),
  );
}

const hours = (field) => (row) => row[field] > 0 && fraction(row[field]);
const USAGE = [
  ["Type", (row) => row.group.type || faint("no type")],
  ["#VM hours", hours("vm_hours")],
  ["#Core hours", hours("core_hours")],
  ["#GiB hours", hours("memory_gib_hours")],
  ["#GPU hours", hours("gpu_hours")],
  ["#Disk GiB hours", hours("disk_gib_hours")],
];

function usageCard(report, query) {
  const body = report?.error
    ? nothing("It cannot be added up", report.error.message)
    : report && table(report.rows, USAGE, nothing("None"));
  return card(
    "Usage",
    choices("Period", "days", daysIn(query), DAYS),
    body ?? nothing("Adding it up…"),
    report?.known_from && h("p.faint.small", "It is known only from ", when(report.known_from)),
  );
}

function vmsCard({ rows, next }, { state = null, after }) {
  const states = [[null, "All but gone"], ...STATES.map((name) => [name, name])];
  return card(
    "VMs",
    choices("State", "state", state, states, { after: null }),
    table(rows, vmColumns("VM", "State", "Machine", "Size", "Since", "Why"), nothing("None")),
    (after || next) &&
      h("nav.row.small", after && turn({ after: null }, "‹ First"), next && turn({ after: next }, "Next ›")),
  );
}

export const tenant = {
  load({ ask, query }) {
    const { tenant, state, after, reservations } = query;
    return Promise.all([
      ask("tenant", { tenant, state, after, reservations }),
      ask("usage", { tenant, days: daysIn(query) }).catch((error) => ({ error })),
    ]);
  },
  show: ([found, usage], { query }) => [
    heading([h("a", { href: link("tenants") }, "Tenants")], "Tenant", found.tenant),
    h("div.split.even", quotaCard(found), usageCard(usage, query)),
    found.reservations.total > 0 &&
      card(
        "Reservations",
        h("span.faint.small", "All their VMs count against the quota"),
        table(found.reservations.rows, RESERVATIONS),
        pager(found.reservations, "reservations"),
      ),
    vmsCard(found.vms, query),
  ],
};
