// What the ledger says of a VM, a request, a machine or a cause of rejections.

import { h } from "./dom.js";
import { size } from "./format.js";
import {
  card,
  faint,
  machineLink,
  nothing,
  pill,
  requestLink,
  table,
  tenantLink,
  turn,
  vmLink,
  when,
} from "./parts.js";

const GIB = 2 ** 30;

function sizeIn({ cpu, memory_gib, disk_gib, gpu, named, type }) {
  const amounts = {
    cpu: cpu * 1000,
    memory: memory_gib * GIB,
    disk: disk_gib * GIB,
    gpu: gpu * 1000,
    ...Object.fromEntries(named.map(({ name, millis }) => [name, millis])),
  };
  return size(amounts) || type;
}

function eventIn(row) {
  if (row.change) return pill(row.change, row.change.replace("_", " "));
  return answerIn(row);
}

export function answerIn({ op, outcome }) {
  return outcome === "applied" ? pill(op) : pill(outcome, `${op} ${outcome}`);
}

export const causeIn = ({ code, reason }) =>
  code ? [h("code", code), " ", reason.replace(`${code}: `, "")] : reason;

function placeIn({ previous_machine_id: from, machine_id: to }) {
  if (!to) return from && [faint("from "), machineLink(from)];
  return [from && from !== to && [machineLink(from), " → "], machineLink(to)];
}

export function claimIn({ claimed_actor, claimed_reason }) {
  return [claimed_actor, claimed_reason].filter(Boolean).join(": ");
}

const COLUMNS = [
  ["Time", (row) => when(row.time)],
  ["Event", eventIn],
  ["VM", (row) => vmLink(row.tenant, row.vm_id)],
  ["Tenant", (row) => tenantLink(row.tenant)],
  ["Size", sizeIn],
  ["Machine", placeIn],
  [
    "Request",
    (row) => requestLink(row.request_tenant, row.request_id) || (row.op && faint(row.op)),
  ],
  [
    "Why",
    (row) => [
      // A victim's row has the reason for which the request waits, which is not its own.
      !(row.change && row.outcome === "waiting") && row.reason && h("div", row.reason),
      row.proven_actor && h("div", faint(`Sent by ${row.proven_actor}`)),
      claimIn(row) && faint(`The sender says: ${claimIn(row)}`),
    ],
  ],
];

/** `without` names the columns that would be the same in each row. */
export function historyCard({ rows, more }, { overview, query }, without, title = "History") {
  const since = overview.history_since;
  const columns = COLUMNS.filter(([name]) => !without.includes(name));
  return card(
    title,
    h(
      "span.faint.small",
      "Newest first",
      since > 0 && [". The ledger is trimmed up to ", when(since)],
    ),
    table(rows, columns, nothing("No events")),
    (more || query.before) &&
      h(
        "nav.row.small",
        query.before && turn({ before: null }, "‹ Newest"),
        more && turn({ before: rows.at(-1).position }, "Older ›"),
      ),
  );
}
