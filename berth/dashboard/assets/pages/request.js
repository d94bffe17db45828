// One request: its answer, how its VMs stand now, why, and its history.

import { explanationCard, loadExplanation } from "../explanation.js";
import { count } from "../format.js";
import { causeIn, claimIn, historyCard } from "../history.js";
import { card, facts, heading, pager, pill, table, tenantLink, when } from "../parts.js";
import { vmColumns } from "../states.js";

const VMS = vmColumns("VM", "Tenant", "State", "Machine", "Size", "Why");

export const request = {
  async load(context) {
    const { tenant, id, page, before } = context.query;
    const [{ answer, vms }, history] = await Promise.all([
      context.ask("request", { tenant, id, page }),
      context.ask("history", { kind: "request", tenant, id, before }),
    ]);
    const explanation = answer.op === "create" && (await loadExplanation(context, tenant, id));
    return { answer, vms, history, explanation };
  },
  show: ({ answer, vms, history, explanation }, context) => [
    heading([], "Request", answer.request_id, pill(answer.outcome)),
    card(
      "Answer",
      null,
      facts({
        Operation: answer.op,
        Tenant: tenantLink(answer.request_tenant) || "The operator",
        // Otherwise the reason is one VM's own.
        Cause: (answer.code || !answer.change) && causeIn(answer),
        Time: when(answer.time),
        "Proven sender": answer.proven_actor,
        "The sender says": claimIn(answer),
        "Ledger offset": count(answer.offset),
        "Policy version": answer.policy_version,
      }),
    ),
    vms.total > 0 && card("Its VMs now", null, table(vms.rows, VMS), pager(vms)),
    explanationCard(explanation, context),
    historyCard(history, context, ["Request"]),
  ],
};
