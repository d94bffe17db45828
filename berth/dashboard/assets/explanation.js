// Why a request got its answer, rule by rule, as `berth explain` tells it.

import { h } from "./dom.js";
import { count } from "./format.js";
import { card, faint, machineLink, meter, nothing, notice, pill, table, track } from "./parts.js";
import { here } from "./route.js";

/** A failure is kept here, or each refresh would run it again. */
let failure = null;

/** `vm` is the one of the request's VMs that is asked about, if one is. */
export async function loadExplanation({ ask, query: { machine, explain } }, tenant, id, vm) {
  if (failure?.address === location.hash) return failure;
  const answer = await ask("explanation", { tenant, id, vm, machine, explain });
  failure = answer.state === "failed" ? { ...answer, address: location.hash } : null;
  return answer;
}

function funnel(title, removals) {
  if (!removals.length) return null;
  const all = removals[0].removed + removals[0].left || 1;
  const step = ({ rule, removed, left }) =>
    meter(
      [rule, removed > 0 && faint(` −${count(removed)}`)],
      track([left / all, "heat-4"], [removed / all, "series-2"]),
      count(left),
    );
  return h("div.stack", h("h3", title), h("div.meters.named.small", removals.map(step)));
}

/** Marks the first preference by which each runner-up differs from the winner. */
function ranking({ winner, runners_up }) {
  if (!winner) return null;
  const rules = Object.keys(winner.buckets);
  const column = ({ machine_id, buckets }) => {
    const deciding = rules.find((rule) => buckets[rule] !== winner.buckets[rule]);
    const title = [
      machineLink(machine_id),
      " ",
      machine_id === winner.machine_id && pill("placed", "chosen"),
    ];
    return [title, (rule) => (rule === deciding ? pill("waiting", buckets[rule]) : buckets[rule])];
  };
  return h(
    "div.stack",
    h("h3", "The winner and the runners-up"),
    table(rules, [["Preference", (rule) => rule], ...[winner, ...runners_up].map(column)]),
    h(
      "p.faint.small",
      "Preferences apply from the top, and bucket 0 is best. The first that differs is marked.",
    ),
  );
}

function whyNot({ why_not }, query) {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = here({ machine: event.target.elements.machine.value || null });
  }
  const field = h("input", {
    name: "machine",
    "data-key": query.machine ?? "",
    value: query.machine,
    "aria-label": "Machine",
    placeholder: "Machine id",
  });
  return [
    h("form.row", { onsubmit }, h("h3", "Why not another machine?"), field, h("button", "Ask")),
    why_not &&
      h(
        "p",
        machineLink(why_not.machine_id),
        ": ",
        why_not.rule && [h("code", why_not.rule), " "],
        why_not.reason,
      ),
  ];
}

/** `outcome` is the request's own. An explanation of one that waits says what it would get. */
function subjectOf({ vm_id, winner }, outcome) {
  const [vm, then] = [h("b", vm_id), ", in the zone as it stood then."];
  if (outcome === "placed") return ["Why its create put ", vm, ` on ${winner.machine_id}${then}`];
  if (outcome !== "waiting") return ["Why ", vm, ` found no machine${then}`];
  const fate = winner ? `is to go to ${winner.machine_id} once there is room` : "finds no machine";
  return ["Why ", vm, ` ${fate}, as of when this was first asked.`];
}

function details({ explanation: found, outcome }, query) {
  if (!found.vm_id)
    return h("p", pill(outcome), " ", found.reason || "No rule had a say in it.");
  const misses = [
    ["Machine", (miss) => machineLink(miss.machine_id)],
    ["Rule", (miss) => h("code", miss.rule)],
    ["Why not", (miss) => miss.reason],
  ];
  return [
    h("p.faint", subjectOf(found, outcome)),
    found.victims.length > 0 && h("p", `Its victims: ${found.victims.join(", ")}.`),
    h(
      "div.split.airy",
      h(
        "div.stack",
        funnel("Machines left after each rule", found.machine_rules),
        funnel("Clusters left after each rule", found.cluster_rules),
      ),
      h(
        "div.stack",
        ranking(found),
        found.nearest_misses.length > 0 && [
          h("h3", "Nearest misses"),
          table(found.nearest_misses, misses),
        ],
      ),
    ),
    whyNot(found, query),
  ];
}

export function explanationCard(answer, { query }) {
  const bodies = {
    unasked: () =>
      nothing(
        h("a", { href: here({ explain: 1 }) }, "Explain it rule by rule"),
        "This rebuilds the zone as it stood then, which takes a while at this size.",
      ),
    working: () => nothing("Working it out…"),
    busy: () => nothing("Waiting for a turn…", "Other explanations are being worked out."),
    failed: () =>
      notice(
        "warn",
        `There is no explanation: ${answer.error}. `,
        h("button", { onclick: () => (failure = null) }, "Try again"),
      ),
    done: () => details(answer, query),
  };
  return answer && card("Explanation", null, bodies[answer.state]());
}
