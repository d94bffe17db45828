// How many failures the zone survives, and what the worst of one more would strand.

import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { card, faint, machineLink, pill, vmLink } from "./parts.js";
import { here } from "./route.js";

const FEW = 8;

const listed = (items) => items.map((item, n) => [n > 0 && ", ", item]);

export function survival({ scope, survives, at_least }) {
  if (!survives && at_least) return `No failure of a ${scope} was found that would strand a VM.`;
  if (!survives) return `One ${scope}'s failure can strand VMs.`;
  const any = survives === 1 ? `any one ${scope}` : `any ${plural(survives, scope)}`;
  return `The zone survives the failure of ${any}${at_least ? ", and perhaps of more" : ""}.`;
}

function worstCase({ scope, worst, stranded, stranded_count }, showsAll) {
  const shown = showsAll ? stranded : stranded.slice(0, FEW);
  const rest = stranded_count - shown.length;
  const text = `${count(rest)} more`;
  const more = shown.length < stranded.length ? h("a", { href: here({ all: 1 }) }, text) : text;
  return h(
    "p",
    "Losing ",
    listed(worst.map((name) => (scope === "machine" ? machineLink(name) : h("b", name)))),
    ` would strand ${plural(stranded_count, "VM")}`,
    shown.length ? ": " : " that reservations promise",
    listed(shown.map(([tenant, id]) => [faint(`${tenant}/`), vmLink(tenant, id)])),
    shown.length > 0 && rest > 0 && [", and ", more],
    ".",
  );
}

export function resilienceCard({ resilience }, query) {
  const one = (found) => [
    h(
      "p",
      h("b", survival(found)),
      " ",
      found.promised > 0 &&
        pill(found.survives < found.promised ? "failed" : "done", `headroom ${found.promised}`),
    ),
    found.stranded_count > 0 && worstCase(found, query.all),
  ];
  const unknown = faint("The reconciler has yet to work it out.");
  return card("Failures", null, resilience.length ? resilience.map(one) : unknown);
}
