// What needs an operator: machines, flaws, VMs with no machine, and work that is under way.

import { h } from "../dom.js";
import { capital, count, plural, size, sum } from "../format.js";
import {
  card,
  faint,
  legendOf,
  machineLink,
  meter,
  nothing,
  pager,
  pill,
  stat,
  table,
  tenantLink,
  track,
  vmLink,
} from "../parts.js";
import { MACHINES, RESERVATIONS, vmColumns } from "../states.js";

const FLAWS = [
  ["Flaw", (row) => pill("waiting", row.kind.replace("_", " "))],
  ["Of", (row) => (row.kind.endsWith("group") ? row.subject : machineLink(row.subject))],
  ["Why", (row) => row.detail],
];
const COPY = [
  ["VM", (row) => vmLink(row.tenant, row.vm_id)],
  ["Tenant", (row) => tenantLink(row.tenant)],
  ["Size", (row) => size(row.size)],
];
const PLACELESS = vmColumns("VM", "Tenant", "Size", "Machine", "Since", "Why");
const AT_RISK = [["Tenant", (row) => tenantLink(row.tenant)], ...RESERVATIONS];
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
const STEP_COLOURS = new Map([
  ["done", "series-3"],
  ["failed", "fenced"],
  ["draining", "draining"],
  ["waiting", "empty"],
  ["joining", "empty"],
]);

function roll({ name, machines, steps, is_stopped, runner, at_once, by_rack }) {
  const parts = Object.entries(steps).map(([step, n]) => [n, STEP_COLOURS.get(step) ?? "series-1", step]);
  const pace = `At most ${plural(at_once, by_rack ? "rack" : "host")} at a time`;
  return meter(
    [h("b", name), " ", is_stopped && pill("held", "stopped")],
    h(
      "div",
      track(...parts.map(([n, colour]) => [n / machines, colour])),
      legendOf(parts.map(([n, colour, step]) => [colour, `${count(n)} ${step}`])),
      faint(pace, runner && `, run by ${runner}`),
    ),
    `${count(steps.done ?? 0)} of ${plural(machines, "machine")} done`,
  );
}

function consolidationCard({ moves_per_hour: most, moves, empty }, zone) {
  const used = meter(
    "Moves",
    track([moves / most, "series-1"]),
    `${count(moves)} of ${count(most)} in the last hour`,
  );
  const standing = `${count(zone.in_use)} of ${plural(zone.machines, "machine")} in use`;
  return card(
    "Consolidation",
    h("span.faint.small", `${standing}, and ${count(empty)} found empty`),
    h("div.meters.worded.small", used),
  );
}

const listCard = (title, found, columns, parameter) =>
  card(title, null, table(found.rows, columns, nothing("None")), pager(found, parameter));

export const fleet = {
  load: ({ ask, query: { page, stranded, waiting, moves, stops, at_risk } }) =>
    ask("fleet", { page, stranded, waiting, moves, stops, at_risk }),
  show({ machines, flaws, stranded, waiting, moves, stops, at_risk, consolidation }, { overview: zone }) {
    const state = ([name, meaning]) =>
      stat(capital(name), count(zone.states[name] ?? 0), meaning);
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
      at_risk.total > 0 && listCard("Reservations at risk", at_risk, AT_RISK, "at_risk"),
      zone.rolls.length > 0 &&
        card("Rolling maintenance", null, h("div.meters.parted.small", zone.rolls.map(roll))),
      consolidation.moves_per_hour > 0 && consolidationCard(consolidation, zone),
      card(
        "Machines that need a look",
        null,
        table(
          machines.rows,
          MACHINES,
          nothing("None", "No machine is out of service, faulty, avoided or due for maintenance."),
        ),
        pager(machines),
      ),
      card(
        "Flaws",
        zone.flaws > flaws.length ? `The first ${count(flaws.length)} of ${count(zone.flaws)}` : null,
        table(flaws, FLAWS, nothing("None", "No machine is overfull, and every group's rule holds.")),
      ),
      listCard("Stranded VMs", stranded, PLACELESS, "stranded"),
      listCard("Waiting VMs", waiting, PLACELESS, "waiting"),
      listCard("Moves in flight", moves, MOVES, "moves"),
      listCard("Copies that are yet to stop", stops, STOPS, "stops"),
    ];
  },
};
