// One machine: its VMs, the room held on it, and its history.

import { h, hideTip, showTip } from "../dom.js";
import { amount, count, percent, plural, resourceName, seat, size, sum } from "../format.js";
import { historyCard } from "../history.js";
import {
  card,
  clusterLink,
  facts,
  faint,
  heading,
  legendOf,
  machineLink,
  meter,
  nothing,
  pager,
  pill,
  rackLink,
  requestLink,
  table,
  track,
  vmLink,
  when,
} from "../parts.js";
import { link } from "../route.js";
import { remarksOn } from "./fleet.js";

function roomCard({ resources, residents, copies }) {
  function bar({ name, used, usable, stranded }) {
    const style = (part, colour) =>
      `width: ${(100 * part) / Math.max(usable, used)}%; background: var(--${colour})`;
    const holders = residents.rows.filter((row) => Object.hasOwn(row.size, name));
    const block = (row) =>
      h("a", {
        href: link("vm", { tenant: row.tenant, id: row.vm.vm_id }),
        style: style(row.size[name], "heat-4"),
        tabindex: -1,
        "aria-hidden": "true",
        onpointermove: ({ clientX, clientY }) =>
          showTip(clientX, clientY, h("div", h("b", row.vm.vm_id)), faint(size(row.size))),
        onpointerleave: hideTip,
      });
    const held = sum(
      copies.filter(({ kind }) => kind !== "away").map((copy) => copy.size[name] ?? 0),
    );
    const unlisted = used - held - sum(holders.map((row) => row.size[name]));
    const rest = [
      [unlisted, "heat-4"],
      [held, "series-4"],
      [stranded, "stranded"],
    ].map((part) => h("span", { style: style(...part) }));
    return meter(
      resourceName(name),
      h("div.track.tall", holders.map(block), rest),
      `${amount(name, used, usable)} · ${percent(used / usable)}`,
    );
  }
  const legend = [
    ["heat-4", "a VM"],
    ["series-4", "held for a move or a stop"],
    ["stranded", "stranded"],
    ["empty", "free"],
  ];
  return card("Room", null, h("div.meters.worded.small", resources.map(bar)), legendOf(legend));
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

function aboutCard({ machine, status }) {
  const overcommit = ["cpu", "memory", "disk"]
    .map((name) => [resourceName(name), machine[`${name}_overcommit_percent`]])
    .filter(([, share]) => share !== 100);
  const remarks = remarksOn(status);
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
      "Reserved for": machine.reserved_for,
      Overcommit: overcommit.map(([name, share]) => `${name} ${share}%`).join(", "),
      "Cached images": machine.images.join(", "),
    }),
  );
}

const RESIDENTS = [
  [
    "VM",
    (row) => [
      vmLink(row.tenant, row.vm.vm_id),
      " ",
      row.moving_from && [pill("moving"), " from ", machineLink(row.moving_from)],
    ],
  ],
  ["Tenant", (row) => row.tenant],
  ["Size", (row) => [size(row.size), row.vm.type && faint(` (${row.vm.type})`)]],
  ["Seat", (row) => seat(row.seat)],
  ["Groups", (row) => row.vm.groups.map((group) => group.name).join(", ")],
  ["#Priority", (row) => count(row.priority)],
  ["Created", (row) => when(row.created)],
  ["Request", (row) => requestLink(row.tenant, row.request_id)],
];
const COPIES = [
  ["VM", (copy) => vmLink(copy.tenant, copy.vm_id)],
  ["Tenant", (copy) => copy.tenant],
  ["Size", (copy) => size(copy.size)],
  ["State", (copy) => (copy.kind === "source" ? pill("moving") : pill(copy.kind))],
  ["Now on", (copy) => machineLink(copy.now_on) || faint(copy.cause)],
];
const LEFT = [
  ["VM", (vm) => vmLink(vm.tenant, vm.vm_id)],
  ["Cause", (vm) => h("code", vm.code)],
  ["Why", (vm) => vm.reason],
];

export const machine = {
  load: ({ ask, query: { id, page, before } }) =>
    Promise.all([ask("machine", { id, page }), ask("history", { kind: "machine", id, before })]),
  show([found, history], context) {
    const past = historyCard(history, context, []);
    if (!found) return [heading([], "Machine", context.query.id, pill("not in the zone")), past];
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
      found.status?.left.length > 0 &&
        card("VMs that the drain cannot move", null, table(found.status.left, LEFT)),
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
