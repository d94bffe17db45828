// One request or one VM: how it stands, why, and its history.

import { Refused } from "../api.js";
import { h } from "../dom.js";
import { explanationCard, loadExplanation } from "../explanation.js";
import { count, seat, size } from "../format.js";
import { claimIn, eventIn, historyCard } from "../history.js";
import { card, facts, heading, machineLink, pill, requestLink, when } from "../parts.js";

/** The page of history that is asked for, and the newest rows, which say how things stand. */
async function histories({ ask, query: { tenant, id, before } }, kind) {
  const newest = await ask("history", { kind, tenant, id });
  return [before ? await ask("history", { kind, tenant, id, before }) : newest, newest.rows];
}

function unknown(kind, { tenant, id }) {
  return new Refused(
    404,
    `the ledger has no ${kind} “${id ?? ""}”${tenant ? ` of the tenant “${tenant}”` : ""}`,
  );
}

const causeOf = (row) =>
  row.code ? [h("code", row.code), " ", row.reason.replace(`${row.code}: `, "")] : row.reason;

export const request = {
  async load(context) {
    const [history, [last]] = await histories(context, "request");
    if (!last) throw unknown("request", context.query);
    const explanation =
      last.op === "create" &&
      (await loadExplanation(context, last.request_tenant, last.request_id));
    return { history, last, explanation };
  },
  show: ({ history, last, explanation }, context) => [
    heading([], "Request", last.request_id, pill(last.outcome)),
    card(
      "Answer",
      null,
      facts({
        Operation: last.op,
        Tenant: last.request_tenant || "The operator",
        Cause: causeOf(last),
        Time: when(last.time),
        "Proven sender": last.proven_actor,
        "The sender says": claimIn(last),
        "Ledger offset": count(last.offset),
        "Policy version": last.policy_version,
      }),
    ),
    explanationCard(explanation, context),
    historyCard(history, context, ["Request"]),
  ],
};

function place(found) {
  if (found.state === "stranded")
    return {
      "Was on": machineLink(found.was_on),
      Cause: found.reason,
      "Waits until": found.deadline ? when(found.deadline) : "It is placed or deleted",
    };
  return {
    Machine: [machineLink(found.machine_id), " ", found.state !== "enabled" && pill(found.state)],
    "Moving from": machineLink(found.moving_from),
  };
}

function about(found) {
  const { vm, tenant } = found;
  const group = ({ name, rule, scope, hard }) =>
    `${name} (${rule} by ${scope}${hard ? "" : ", if it can"})`;
  return {
    ...place(found),
    Size: size(found.size),
    Seat: seat(found.seat),
    Cores: vm.needs?.dedicated_cores && "dedicated",
    Type: vm.type,
    Groups: vm.groups.map(group).join(", "),
    Requires: vm.needs?.requires.join(", "),
    Forbids: vm.needs?.forbids.join(", "),
    Prefers: vm.needs?.prefers.join(", "),
    Tolerates: vm.needs?.tolerates.join(", "),
    "Pinned to": machineLink(vm.needs?.machine_id),
    Priority: found.priority,
    "On failure": found.on_failure + (found.migratable ? "" : "; not migratable"),
    Created: [
      when(found.created),
      found.request_id && [" by ", requestLink(tenant, found.request_id)],
    ],
    Generation: count(found.generation),
  };
}

function standingOf({ state, moving_from, vm }) {
  if (state === "stranded") return state;
  if (moving_from) return "moving";
  return vm.stopped ? "stopped" : "running";
}

export const vm = {
  async load(context) {
    const { tenant, id } = context.query;
    const [found, [history, rows]] = await Promise.all([
      context.ask("vm", { tenant, id }),
      histories(context, "vm"),
    ]);
    if (!found && !rows.length) throw unknown("VM", context.query);
    // A VM that runs is explained by the create that placed it, and not by a later one that failed.
    const create = rows.find(
      (row) => row.op === "create" && (row.change === "placed" || (!found && !row.change)),
    );
    const explanation =
      create && (await loadExplanation(context, create.request_tenant, create.request_id));
    return { found, history, last: rows[0], explanation };
  },
  show({ found, history, last, explanation }, context) {
    const standing = found ? pill(standingOf(found)) : eventIn(last);
    const ended = () => ({
      "Last event": when(last.time),
      Request: requestLink(last.request_tenant, last.request_id),
      Cause: causeOf(last),
    });
    return [
      heading([], "VM", context.query.id, standing),
      h(
        "div.split.narrow-first",
        card(
          "About",
          null,
          facts({ Tenant: context.query.tenant, ...(found ? about(found) : ended()) }),
        ),
        historyCard(history, context, ["VM", "Tenant"]),
      ),
      explanationCard(explanation, context),
    ];
  },
};
