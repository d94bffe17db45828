// Whatever has a name that starts with the text in the search field, in any zone.

import { h } from "../dom.js";
import { answerIn } from "../history.js";
import {
  card,
  clusterLink,
  heading,
  nothing,
  notice,
  rackLink,
  requestLink,
  table,
  tenantLink,
  when,
  zoneLink,
} from "../parts.js";
import { MACHINES, vmColumns } from "../states.js";

const REQUESTS = [
  ["Request", (row) => requestLink(row.request_tenant, row.request_id, row.zone)],
  ["Tenant", (row) => tenantLink(row.request_tenant, row.zone)],
  ["Answer", answerIn],
  ["Cause", (row) => row.code],
  ["Time", (row) => when(row.time)],
];
const PLACES = [
  ["Cluster", ({ cluster, zone }) => clusterLink(cluster, zone)],
  ["Rack", ({ cluster, rack, zone }) => rack && rackLink(cluster, rack, zone)],
];
const KINDS = [
  ["vm", "VMs", vmColumns("VM", "Tenant", "State", "Machine", "Since", "Why")],
  ["request", "Requests", REQUESTS],
  ["machine", "Machines", MACHINES],
  ["place", "Clusters and racks", PLACES],
];
const HINT = "Give the start of an id or a metadata value, in its own case, or TENANT/ID.";

function kindCard([kind, title, [name, ...columns]], zones) {
  const answers = zones.filter(({ found }) => found);
  const rows = answers.flatMap(({ zone, found }) => found[kind].rows.map((row) => ({ ...row, zone })));
  const more = answers.some(({ found }) => found[kind].more);
  const where = ["Zone", (row) => zones.length > 1 && zoneLink(row.zone)];
  return (
    rows.length > 0 &&
    card(
      title,
      more && h("span.faint.small", "There are more: type more of the id"),
      table(rows, [name, where, ...columns]),
    )
  );
}

export const search = {
  load({ askEach, query: { q } }) {
    return q ? askEach("search", { q }) : null;
  },
  show(zones, { query: { q } }) {
    if (!zones)
      return h(
        "section.card",
        nothing("Find a VM, a request, a machine, a rack or a cluster", HINT),
      );
    const cards = KINDS.map((kind) => kindCard(kind, zones)).filter(Boolean);
    const searched = zones.filter(({ found }) => found).map(({ zone }) => zone);
    const none = nothing(`Nothing matches in ${searched.join(", ") || "any zone"}`, HINT);
    return [
      heading([], "Search", q),
      zones.map(
        ({ zone, error }) => error && notice("warn", `Zone ${zone} was not searched: ${error.message}.`),
      ),
      cards.length ? cards : h("section.card", none),
    ];
  },
};
