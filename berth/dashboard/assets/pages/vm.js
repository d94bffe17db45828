// One VM: how it stands, why, and its history.

import { h } from "../dom.js";
import { explanationCard, loadExplanation } from "../explanation.js";
import { count, seat } from "../format.js";
import { historyCard } from "../history.js";
import {
  card,
  facts,
  faint,
  heading,
  machineLink,
  pill,
  requestLink,
  tenantLink,
  when,
} from "../parts.js";
import { vmPlace, vmSize, vmState } from "../states.js";

/** What last changed it, and the request that did. */
function lastChange({ cause, time, event }) {
  if (!cause) return null;
  const request = event && requestLink(event.request_tenant, event.request_id);
  const owner = event?.request_tenant !== event?.tenant && tenantLink(event.request_tenant);
  return [
    h("div", cause, request && [` by the ${event.op} `, request, owner && [" of ", owner]]),
    faint(when(time)),
  ];
}

function standing(vm) {
  const place = vmPlace(vm);
  const isOut = vm.machine_state && vm.machine_state !== "enabled";
  return {
    Tenant: tenantLink(vm.tenant),
    Machine: place && [place, " ", isOut && pill(vm.machine_state)],
    Seat: vm.machine_id && seat(vm.seat),
    Why: vm.reason,
    "Waits until": vm.deadline && when(vm.deadline),
    "Last change": lastChange(vm),
    Created: vm.created && [
      when(vm.created),
      vm.explained_by === vm.request_id && [" by ", requestLink(vm.tenant, vm.request_id)],
    ],
    Generation: vm.generation > 0 && count(vm.generation),
  };
}

function terms(vm) {
  const group = ({ name, rule, scope, hard }) =>
    `${name} (${rule} by ${scope}${hard ? "" : ", if it can"})`;
  return {
    Size: vmSize(vm),
    Reservation: vm.reservation,
    Cores: vm.dedicated_cores && "dedicated",
    Groups: vm.groups?.map(group).join(", "),
    Requires: vm.needs?.requires.join(", "),
    Forbids: vm.needs?.forbids.join(", "),
    Prefers: vm.needs?.prefers.join(", "),
    Tolerates: vm.needs?.tolerates.join(", "),
    "Pinned to": machineLink(vm.needs?.machine_id),
    Priority: vm.priority,
    "On failure": vm.on_failure && vm.on_failure + (vm.migratable ? "" : "; not migratable"),
    Metadata:
      Object.keys(vm.metadata ?? {}).length > 0 &&
      Object.entries(vm.metadata).map(([key, value]) => h("div", faint(`${key}: `), value)),
  };
}

export const vm = {
  async load(context) {
    const { tenant, id, before } = context.query;
    const [found, history] = await Promise.all([
      context.ask("vm", { tenant, id }),
      context.ask("history", { kind: "vm", tenant, id, before }),
    ]);
    const explanation =
      found.explained_by && (await loadExplanation(context, tenant, found.explained_by, id));
    return { found, history, explanation };
  },
  show: ({ found, history, explanation }, context) => [
    heading([], "VM", found.vm_id, vmState(found)),
    h(
      "div.split.even",
      card("About", null, facts(standing(found))),
      found.size && card("Terms", null, facts(terms(found))),
    ),
    explanationCard(explanation, context),
    historyCard(history, context, ["VM", "Tenant"]),
  ],
};
