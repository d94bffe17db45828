// One machine: its VMs, the room held on it, and its history.

import { h, hideTip, showTip } from "../dom.js";
import { amount, count, plural, resourceName, seat, size, sum } from "../format.js";
import { historyCard } from "../history.js";
import {
  card,
  clusterLink,
  facts,
  faint,
  heading,
  machineLink,
  meter,
  nothing,
  pager,
  pill,
  rackLink,
  requestLink,
  resourceMeter,
  roomIn,
  table,
  tenantLink,
  track,
  vmLink,
  when,
} from "../parts.js";
import { link } from "../route.js";
import { remarksOn, vmColumns } from "../states.js";

function roomCard({ resources, residents, copies }) {
  function bar(resource) {
    const { name, used, usable } = resource;
    const style = (part, colour) =>
      `width: ${(100 * part) / Math.max(usable, used)}%; background: var(--${colour})`;
    const holders = residents.rows.filter((vm) => Object.hasOwn(vm.size ?? {}, name));
    const block = (vm) =>
      h("a", {
        href: link("vm", { tenant: vm.tenant, id: vm.vm_id }),
        style: style(vm.size[name], "heat-4"),
        tabindex: -1,
        "aria-hidden": "true",
        onpointermove: ({ clientX, clientY }) =>
          showTip(clientX, clientY, h("div", h("b", vm.vm_id)), faint(size(vm.size))),
        onpointerleave: hideTip,
      });
    const held = sum(
      copies.filter(({ kind }) => kind !== "away").map((copy) => copy.size[name] ?? 0),
    );
    const unlisted = used - held - sum(holders.map((vm) => vm.size[name]));
    const rest = [[unlisted, "heat-4"], [held, "series-4"], ...roomIn(resource)];
    const blocks = [holders.map(block), rest.map((part) => h("span", { style: style(...part) }))];
    return resourceMeter(resource, h("div.track.tall", blocks), held);
  }
  return card("Room", null, h("div.meters.parted.small", resources.map(bar)));
}

function partsCard({ parts }) {
  function bar({ name, number, used, usable, device }) {
    const free = device?.failed ? [(usable - used) / usable, "stranded"] : [0, "empty"];
    const label = device
      ? [`${resourceName(name)} ${number}`, device.numa_node >= 0 && faint(` node ${device.numa_node}`)]
      : `Node ${number} ${resourceName(name)}`;
    return meter(label, track([used / usable, "heat-4"], free), [
      amount(name, used, usable),
      device?.failed && [" ", pill("failed")],
    ]);
  }
  return card("NUMA nodes and devices", null, h("div.meters.worded.small", parts.map(bar)));
}

function aboutCard(found) {
  const { machine } = found;
  const overcommit = ["cpu", "memory", "disk"]
    .map((name) => [resourceName(name), machine[`${name}_overcommit_percent`]])
    .filter(([, share]) => share !== 100);
  const remarks = remarksOn(found);
  return card(
    "About",
    null,
    facts({
      Status: remarks.length > 0 && remarks,
      Cluster: clusterLink(machine.cluster),
      Rack: machine.rack && rackLink(machine.cluster, machine.rack),
      Datacenter: machine.datacenter,
      Region: machine.region,
      "Hardware generation": machine.hardware_generation || null,
      Labels: machine.labels.join(", "),
      Taints: machine.taints.join(", "),
      "Reserved for": tenantLink(machine.reserved_for),
      Overcommit: overcommit.map(([name, share]) => `${name} ${share}%`).join(", "),
      "Cached images": machine.images.join(", "),
    }),
  );
}

const RESIDENTS = [
  ...vmColumns("VM", "Tenant", "State", "Size"),
  ["Moving from", (vm) => machineLink(vm.left_machine)],
  ["Seat", (vm) => seat(vm.seat)],
  ["Groups", (vm) => vm.groups?.map((group) => group.name).join(", ")],
  ["#Priority", (vm) => count(vm.priority)],
  ["Created", (vm) => vm.created && when(vm.created)],
  ["Request", (vm) => requestLink(vm.tenant, vm.request_id)],
];
const COPIES = [
  ["VM", (copy) => vmLink(copy.tenant, copy.vm_id)],
  ["Tenant", (copy) => tenantLink(copy.tenant)],
  ["Size", (copy) => size(copy.size)],
  ["State", (copy) => (copy.kind === "source" ? pill("moving") : pill(copy.kind))],
  ["Now on", (copy) => machineLink(copy.now_on) || faint(copy.cause)],
];
const LEFT = [
  ["VM", (vm) => vmLink(vm.tenant, vm.vm_id)],
  ["Tenant", (vm) => tenantLink(vm.tenant)],
  ["Cause", (vm) => h("code", vm.code)],
  ["Why", (vm) => vm.reason],
];

export const machine = {
  load: ({ ask, query: { id, page, before } }) =>
    Promise.all([ask("machine", { id, page }), ask("history", { kind: "machine", id, before })]),
  show([found, history], context) {
    const past = historyCard(history, context, []);
    if (!found) return [heading([], "Machine", context.query.id, pill("removed", "not in the zone")), past];
    const { cluster, rack, machine_id } = found.machine;
    return [
      heading(
        [clusterLink(cluster), rackLink(cluster, rack)],
        "Machine",
        machine_id,
        pill(found.state),
      ),
      h("div.split.even.wide-first", roomCard(found), aboutCard(found)),
      found.parts.length > 0 && partsCard(found),
      found.left.length > 0 && card("VMs that the drain cannot move", null, table(found.left, LEFT)),
      found.copies.length > 0 && card("Copies that are leaving", null, table(found.copies, COPIES)),
      card(
        "VMs",
        h("span.faint.small", plural(found.vms, "VM")),
        table(found.residents.rows, RESIDENTS, nothing("No VMs")),
        pager(found.residents),
      ),
      past,
    ];
  },
};
