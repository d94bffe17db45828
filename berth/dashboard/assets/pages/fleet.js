// Machines that need a look, flaws, stranded VMs, and the moves and stops that hosts have to confirm.

import { h } from "../dom.js";
import { count, plural, size, sum } from "../format.js";
import {
  card,
  clusterLink,
  machineLink,
  nothing,
  pager,
  pill,
  stat,
  table,
  vmLink,
  when,
} from "../parts.js";

/** What a machine's status says beyond its state. */
export function remarksOn(status) {
  if (!status) return [];
  const { state, vms, leaving, stuck, left, failed_starts, avoided_until, windows } = status;
  const drain =
    vms + leaving
      ? `${count(leaving)} leaving, ${count(vms - stuck)} to go, ${count(stuck)} stuck`
      : "Drained";
  return [
    status.failover_held && pill("held", "failover held"),
    state === "draining" && [
      drain,
      stuck > 0 && left.length > 0 && [": ", h("code", left[0].code)],
    ],
    avoided_until && [
      "Avoided until ",
      when(avoided_until),
      `, after ${plural(failed_starts, "failed start")}`,
    ],
    status.roll && `Roll ${status.roll.name}: ${status.roll.step}`,
    status.empty && state !== "draining" && "Empty",
    windows.map(({ start, end }) => h("div", "Maintenance from ", when(start), " to ", when(end))),
  ]
    .filter((remark) => remark && remark.length !== 0)
    .map((remark) => h("div", remark));
}

const MACHINES = [
  ["Machine", (row) => machineLink(row.machine_id)],
  ["Cluster", (row) => clusterLink(row.cluster)],
  ["State", (row) => pill(row.state)],
  ["#VMs", (row) => count(row.vms)],
  ["Status", (row) => remarksOn(row.status)],
];
const FLAWS = [
  ["Flaw", (row) => pill("waiting", row.kind.replace("_", " "))],
  ["Of", (row) => (row.kind.endsWith("group") ? row.subject : machineLink(row.subject))],
  ["Why", (row) => row.detail],
];
const COPY = [
  ["VM", (row) => vmLink(row.tenant, row.vm_id)],
  ["Tenant", (row) => row.tenant],
  ["Size", (row) => size(row.size)],
];
const STRANDED = [
  ["VM", (row) => vmLink(row.tenant, row.vm.vm_id)],
  ...COPY.slice(1),
  ["Was on", (row) => machineLink(row.was_on)],
  ["Why", (row) => row.reason],
];
const MOVES = [
  ...COPY,
  ["From", (row) => machineLink(row.machine_id)],
  ["To", (row) => machineLink(row.now_on)],
];
const STOPS = [
  ...COPY,
  ["On", (row) => machineLink(row.machine_id)],
  ["After", (row) => pill(row.cause)],
  ["Awaits", (row) => (row.kind === "away" ? "the machine's return" : "the host's answer")],
];
const MEANINGS = {
  cordoned: "take no new VMs",
  draining: "their VMs are moving off",
  unreachable: "their VMs may still run",
  fenced: "their VMs run no more",
};

export const fleet = {
  load: ({ ask, query: { page, stranded, moves, stops } }) =>
    ask("fleet", { page, stranded, moves, stops }),
  show({ machines, flaws, stranded, moves, stops }, { overview: zone }) {
    const state = ([name, meaning]) =>
      stat(name[0].toUpperCase() + name.slice(1), count(zone.states[name] ?? 0), meaning);
    return [
      h("h1", "Fleet"),
      h(
        "div.stats",
        stat(
          "Enabled",
          count(zone.machines - sum(Object.values(zone.states))),
          `of ${plural(zone.machines, "machine")}`,
        ),
        Object.entries(MEANINGS).map(state),
        stat("Held failovers", count(zone.held_failovers), "await an operator"),
        stat("Moves in flight", count(zone.moves), "hold room at both ends"),
      ),
      card(
        "Machines that need a look",
        null,
        table(
          machines.rows,
          MACHINES,
          nothing("None", "No machine is out of service, avoided or due for maintenance."),
        ),
        pager(machines),
      ),
      card(
        "Flaws",
        zone.flaws > flaws.length ? `The first ${count(flaws.length)} of ${count(zone.flaws)}` : null,
        table(flaws, FLAWS, nothing("None", "No machine is overfull, and every group's rule holds.")),
      ),
      card(
        "Stranded VMs",
        null,
        table(stranded.rows, STRANDED, nothing("None")),
        pager(stranded, "stranded"),
      ),
      card(
        "Moves in flight",
        null,
        table(moves.rows, MOVES, nothing("None")),
        pager(moves, "moves"),
      ),
      card(
        "Copies that are yet to stop",
        null,
        table(stops.rows, STOPS, nothing("None")),
        pager(stops, "stops"),
      ),
    ];
  },
};
