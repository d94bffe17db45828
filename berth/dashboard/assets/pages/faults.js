// Rejections by cause, and the observer's alerts.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { historyCard } from "../history.js";
import { card, meter, nothing, table, track, when } from "../parts.js";
import { here } from "../route.js";
import {
  causesIn,
  colourAt,
  minutesIn,
  rangeChoices,
  rangeName,
  rejectionsChart,
} from "../trends.js";

export const rejections = {
  load: ({ ask, query }) =>
    Promise.all([
      ask("series", { minutes: minutesIn(query) }),
      ask("history", {
        kind: "rejection",
        id: query.code,
        before: query.before,
        minutes: minutesIn(query),
      }),
    ]),
  show([series, history], context) {
    const [causes, { query }] = [causesIn(series), context];
    const cause = ([code, number], place) =>
      meter(
        h("a", { href: here({ code, before: null }) }, code),
        track([number / causes[0][1], colourAt(place)]),
        count(number),
      );
    const all =
      query.code && h("a.small", { href: here({ code: null, before: null }) }, "List all causes");
    return [
      h("div.row.apart", h("h1", "Rejections"), rangeChoices(query)),
      h(
        "div.split.even",
        card(
          `Causes in ${rangeName(query)}`,
          all,
          causes.length ? h("div.meters.named", causes.map(cause)) : nothing("No rejections"),
        ),
        rejectionsChart(series),
      ),
      historyCard(
        history,
        context,
        ["Machine"],
        `Rejected ${query.code ? `for ${query.code} ` : ""}in ${rangeName(query)}`,
      ),
    ];
  },
};

const ALERTS = [
  ["Time", (alert) => when(alert.time)],
  ["Check", (alert) => h("code", alert.check)],
  ["What is wrong", (alert) => alert.message],
  ["#Ledger offset", (alert) => count(alert.offset)],
];

export const alerts = {
  load: async ({ zone }) => (await get(`zones/${encodeURIComponent(zone)}/alerts`)).reverse(),
  show: (rows, { overview }) => [
    h("h1", "Alerts"),
    card(
      "What the observer's own checks have found",
      overview.alerts > rows.length &&
        h("span.faint.small", `The last ${rows.length} of ${count(overview.alerts)}`),
      table(
        rows,
        ALERTS,
        nothing(
          "No violations",
          `${plural(overview.sequence, "ledger event")} so far, and none breaks a hard rule.`,
        ),
      ),
    ),
  ],
};
