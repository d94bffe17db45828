// How a VM, a machine or a reservation stands, in the same words on every page. A row may name its `zone`.

import { h } from "./dom.js";
import { count, plural, size, sum } from "./format.js";
import { clusterLink, faint, machineLink, pill, rackLink, tenantLink, vmLink, when } from "./parts.js";

export function vmState({ state, cause }) {
  if (state === "gone") return pill(cause, `gone: ${cause}`);
  return state === "absent" ? pill(state, "never created") : pill(state ?? "not known yet");
}

export function vmPlace({ state, machine_id, left_machine, zone }) {
  const [left, now] = [machineLink(left_machine, zone), machineLink(machine_id, zone)];
  if (state === "moving") return [left, " → ", now];
  return now || (left && [faint("none; was on "), left]);
}

export const vmSize = (vm) =>
  size(vm.size ?? {}) ? [size(vm.size), vm.type && faint(` (${vm.type})`)] : vm.type;

const VM_CELLS = {
  VM: (vm) => [vmLink(vm.tenant, vm.vm_id, vm.zone), vm.metadata?.name && faint(` ${vm.metadata.name}`)],
  Tenant: (vm) => tenantLink(vm.tenant, vm.zone),
  State: vmState,
  Machine: vmPlace,
  Size: vmSize,
  Since: (vm) => vm.time && when(vm.time),
  Why: (vm) => ["waiting", "starting", "stranded", "gone"].includes(vm.state) && vm.reason,
};
export const vmColumns = (...titles) => titles.map((title) => [title, VM_CELLS[title]]);

/** A status names the causes of only the first VMs that are stuck. */
function drainOf({ vms, leaving, stuck, left }) {
  if (!(vms + leaving)) return "Drained";
  const unnamed = stuck - sum(left.map(([, number]) => number));
  return [
    `${count(leaving)} leaving, ${count(vms - stuck)} to go, ${count(stuck)} stuck`,
    left.map(([code, number], n) => [n ? ", " : ": ", `${count(number)} `, h("code", code)]),
    left.length > 0 && unnamed > 0 && `, and ${count(unnamed)} more`,
  ];
}

/** What there is to say of a machine beyond its state. */
export function remarksOn({ status, failed_devices }) {
  const { state, failover_held, failed_starts, avoided_until, roll, empty, windows } = status ?? {};
  return [
    failover_held && pill("held", "failover held"),
    failed_devices > 0 && pill("failed", plural(failed_devices, "failed device")),
    state === "draining" && drainOf(status),
    avoided_until && [
      "Avoided until ",
      when(avoided_until),
      `, after ${plural(failed_starts, "failed start")}`,
    ],
    roll && `Roll ${roll.name}: ${roll.step}${roll.why && `. ${roll.why}`}`,
    empty && state !== "draining" && "Empty",
    ...(windows ?? []).map(({ start, end }) => ["Maintenance from ", when(start), " to ", when(end)]),
  ]
    .filter(Boolean)
    .map((remark) => h("div", remark));
}

export const MACHINES = [
  ["Machine", (row) => machineLink(row.machine_id, row.zone)],
  ["Cluster", (row) => clusterLink(row.cluster, row.zone)],
  ["Rack", (row) => row.rack && rackLink(row.cluster, row.rack, row.zone)],
  ["State", (row) => pill(row.state)],
  ["#VMs", (row) => count(row.vms)],
  ["Status", remarksOn],
];

export const RESERVATIONS = [
  ["Reservation", (row) => row.reservation_id],
  ["State", (row) => pill(row.state, row.state.replace("_", " "))],
  ["Size", vmSize],
  ["#In use", (row) => `${count(row.drawn)} of ${count(row.count)}`],
  ["#Without room", (row) => row.missing > 0 && count(row.missing)],
  ["From", (row) => when(row.start)],
  ["Until", (row) => [when(row.end), row.ends_vms && faint(" (ends its VMs)")]],
  ["Why", (row) => row.reason],
];
