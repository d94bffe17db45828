// All that needs a look in a zone, each thing as a link to where it is shown.

import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { link } from "./route.js";

/** The reconciler counts the request that stands for a stranded VM too. */
export const waitingIn = (overview) => (overview.waiting ?? 0) - overview.stranded_waiters;

/** The gravest first. They lead into the zone that is shown, unless another is given. */
export function concernsIn(overview, zone) {
  const some = (noun) => (number) => plural(number, noun);
  const state = (name) => [overview.states[name], (n) => `${count(n)} ${name}`, name];
  const shortfall = ({ scope, survives, promised }) => [
    promised - survives,
    (n) => `headroom is ${plural(n, scope)} short`,
    "bad",
    "",
  ];
  const stopped = overview.rolls.filter((roll) => roll.is_stopped).length;
  return [
    [overview.alerts, some("violation"), "bad", "alerts"],
    [overview.held_failovers, some("held failover"), "bad"],
    [overview.stranded_vms, some("stranded VM"), "bad"],
    [overview.at_risk, (n) => `${plural(n, "reservation")} at risk`, "bad"],
    ...overview.resilience.map(shortfall),
    [stopped, some("stopped roll"), "bad"],
    ...["fenced", "unreachable", "draining", "cordoned"].map(state),
    [overview.stuck_drains, some("stuck drain"), "warn"],
    [overview.failed_devices, some("failed device"), "warn"],
    [overview.avoided, some("avoided machine"), "warn"],
    [overview.flaws, some("flaw"), "warn"],
    [waitingIn(overview), some("waiting request"), "warn"],
    [overview.rolls.length - stopped, (n) => `${plural(n, "roll")} under way`, "busy"],
  ]
    .filter(([number]) => number > 0)
    .map(([number, text, tone, page = "fleet"]) =>
      h(`a.pill.${tone}`, { href: link(page, zone && { zone }) }, text(number)),
    );
}
