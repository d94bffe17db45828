// Whether the zone answers and the observer is up to date, in a word and in notices.

import { h } from "./dom.js";
import { count, dateAndClock, duration, plural } from "./format.js";
import { notice } from "./parts.js";
import { link } from "./route.js";

const LATE_SECONDS = 10;
const FEEDS = {
  vms: "The VMs' states",
  history: "History",
  latency: "Latency",
  jobs: "Batch jobs",
  summary: "The zone's summary",
};

export function pulse(overview, error) {
  if (error || !overview) return h("span.pulse.warn", error?.status === 0 ? "Offline" : "Not live");
  if (overview.silent_seconds > LATE_SECONDS) return h("span.pulse.bad", "No Kafka");
  if (overview.problems.length)
    return h("span.pulse.bad", overview.unanswered_seconds > LATE_SECONDS ? "Stalled" : "Not serving");
  if (overview.lag_seconds > LATE_SECONDS)
    return h("span.pulse.warn", `${duration(overview.lag_seconds)} behind`);
  return h("span.pulse.good", "Live");
}

/** Why the zone's pulse is not "Live". */
export function outages({ silent_seconds, lag_seconds, problems, unanswered, unanswered_seconds }) {
  const inputs = `${plural(unanswered, "input")} ${unanswered === 1 ? "has" : "have"}`;
  return [
    silent_seconds > LATE_SECONDS &&
      notice(
        "bad",
        `Kafka has not answered the observer for ${duration(silent_seconds)}, so this may be out of date.`,
      ),
    problems.length > 0 &&
      notice(
        "bad",
        h("b", "The zone does not answer: "),
        `${problems.join("; ")}. `,
        unanswered > 0 && `${inputs} no answer, after up to ${duration(unanswered_seconds)}.`,
      ),
    lag_seconds > LATE_SECONDS &&
      notice("warn", `The observer is ${duration(lag_seconds)} behind the ledger.`),
  ];
}

export function notices({ overview, page, zone }) {
  if (page === "zones") return null; // Each zone has its own there.
  const { held_failovers: held, indexed, sequence } = overview;
  const isIndexing =
    ["search", "vm", "request", "machine", "fleet", "tenant"].includes(page) &&
    indexed < sequence * 0.95 - 5000;
  return [
    outages(overview),
    held > 0 &&
      notice(
        "bad",
        h(
          "b",
          "Failover is held for ",
          h("a", { href: link("fleet") }, plural(held, "fenced machine")),
          ". ",
        ),
        "Once you are sure that the fencing was right, run ",
        h("code", `berth machines confirm-failover --zone ${zone}`),
        ".",
      ),
    isIndexing &&
      notice(
        "warn",
        `The ledger is still being indexed: ${count(indexed)} of ${count(sequence)} events so far.`,
      ),
    Object.entries(overview.troubles).map(([feed, cause]) =>
      notice("warn", `${FEEDS[feed]} cannot be read, and may be out of date: ${cause}`),
    ),
  ];
}

export function staleNotice(error, time) {
  return notice(
    "bad",
    h("b", `Not live: ${error.message}. `),
    `This is as of ${dateAndClock(time)}. Trying again…`,
  );
}
