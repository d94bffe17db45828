// Whatever has a name that starts with the text in the search field.

import { h } from "../dom.js";
import { eventIn, placeIn } from "../history.js";
import {
  card,
  clusterLink,
  heading,
  machineLink,
  nothing,
  rackLink,
  requestLink,
  pill,
  table,
  vmLink,
  when,
} from "../parts.js";

const ofLast =
  (cell) =>
  ({ last: [row] }) =>
    row && cell(row);
const TENANT = ["Tenant", (row) => row.tenant];
const EVENT = ["Last event", ofLast(eventIn)];
const TIME = ["Time", ofLast((row) => when(row.time))];
const KINDS = [
  [
    "vm",
    "VMs",
    [
      ["VM", (row) => vmLink(row.tenant, row.id)],
      TENANT,
      EVENT,
      ["Machine", ofLast(placeIn)],
      TIME,
    ],
  ],
  [
    "request",
    "Requests",
    [
      ["Request", (row) => requestLink(row.tenant, row.id)],
      TENANT,
      ["Answer", ofLast((row) => pill(row.outcome, `${row.op} ${row.outcome}`))],
      ["Cause", ofLast((row) => row.code)],
      TIME,
    ],
  ],
  ["machine", "Machines", [["Machine", (row) => machineLink(row.id)], EVENT, TIME]],
];
const PLACES = [
  ["Cluster", ({ cluster }) => clusterLink(cluster)],
  ["Rack", ({ cluster, rack }) => rack && rackLink(cluster, rack)],
];
const HINT = "Give the start of an id or a metadata value, in its own case, or TENANT/ID.";

export const search = {
  load: ({ ask, query: { q } }) => (q ? ask("search", { q }) : null),
  show(found, { query: { q } }) {
    if (!found)
      return h(
        "section.card",
        nothing("Find a VM, a request, a machine, a rack or a cluster", HINT),
      );
    const more = h("span.faint.small", "There are more: type more of the id");
    const cards = KINDS.filter(([kind]) => found[kind].rows.length).map(([kind, title, columns]) =>
      card(title, found[kind].more && more.cloneNode(true), table(found[kind].rows, columns)),
    );
    if (found.places.length)
      cards.push(card("Clusters and racks", null, table(found.places, PLACES)));
    return [
      heading([], "Search", q),
      cards.length ? cards : h("section.card", nothing("Nothing matches", HINT)),
    ];
  },
};
