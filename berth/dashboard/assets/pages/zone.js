// The heat map's three levels: the zone with its charts, a cluster, and a rack.

import { concernsIn, waitingIn } from "../concerns.js";
import { h } from "../dom.js";
import { amount, count, duration, percent, plural, resourceName, sum } from "../format.js";
import { heatMap } from "../heat.js";
import {
  card,
  clusterLink,
  heading,
  nothing,
  rackName,
  resourceMeters,
  stat,
  statePills,
} from "../parts.js";
import { resilienceCard } from "../resilience.js";
import { link } from "../route.js";
import { answersIn, minutesIn, rangeChoices, rangeName, trends } from "../trends.js";

/** With more clusters, the resources go beside the map and not under it. */
const LONG_MAP = 30;

function headlines(zone, series, query) {
  const answers = sum(series.points.map(answersIn));
  const rejected = sum(series.points.map((point) => point.outcomes.rejected ?? 0));
  const cpu = zone.resources.find(({ name }) => name === "cpu");
  const pending = [
    zone.stranded_vms > 0 && `${count(zone.stranded_vms)} stranded`,
    waitingIn(zone) > 0 && `${plural(waitingIn(zone), "request")} waiting`,
    zone.problems.length > 0 && zone.unanswered > 0 && `${count(zone.unanswered)} unanswered`,
    zone.moves > 0 && `${count(zone.moves)} moving`,
  ];
  return h(
    "div.stats",
    stat(
      "Machines",
      count(zone.machines),
      `${count(zone.in_use)} in use, in ${plural(zone.clusters, "cluster")}`,
    ),
    stat("VMs", count(zone.vms), pending.filter(Boolean).join(", ") || "none waiting or moving"),
    stat(
      "CPU allocated",
      percent(cpu && cpu.used / cpu.usable),
      cpu && amount("cpu", cpu.used, cpu.usable),
    ),
    stat("Packing density", percent(zone.density), "of the cores of machines in use"),
    stat(
      `Answers in ${rangeName(query)}`,
      count(answers),
      answers ? `${percent(rejected / answers)} rejected` : "no requests",
    ),
    stat(
      `Median latency in ${rangeName(query)}`,
      duration(series.median),
      series.p99 ? `99% within ${duration(series.p99)}` : "no requests seen",
    ),
  );
}

export const overview = {
  load: ({ ask, query }) =>
    Promise.all([
      ask("map", { by: query.by, share: query.share, page: query.page }),
      ask("series", { minutes: minutesIn(query) }),
    ]),
  show([map, series], { overview: zone, query }) {
    const hint = ["Add some with ", h("code", "berth machines load FILE"), "."];
    const clusters = map.groups.length
      ? heatMap(map, zone.resources, "cluster", (cluster) => link("cluster", { cluster }))
      : card("Clusters", null, nothing("This zone has no machines yet", hint));
    const resources = zone.machines > 0 && [
      card("Resources", null, resourceMeters(zone.resources)),
      resilienceCard(zone, query),
    ];
    const concerns = concernsIn(zone);
    const isMapLong = zone.clusters > LONG_MAP;
    return [
      headlines(zone, series, query),
      concerns.length > 0 && h("section.card.concerns", h("h2", "Needs a look"), concerns),
      h(
        "div.split",
        h("div.stack", clusters, !isMapLong && resources),
        h(
          "div.stack",
          isMapLong && resources,
          h("div.row.apart", h("h2", "Over time"), rangeChoices(query)),
          trends(series, zone.resources),
        ),
      ),
    ];
  },
};

function totals(map) {
  const resource = ({ name, used, usable, stranded, out_of_service }) =>
    stat(`${resourceName(name)} allocated`, percent(used / usable), [
      amount(name, used, usable),
      stranded > 0 && `; ${percent(stranded / usable)} stranded`,
      out_of_service > 0 && `; ${percent(out_of_service / usable)} out of service`,
    ]);
  return h(
    "div.stats",
    stat("Machines", count(map.machines), `${count(map.in_use)} in use`),
    stat("VMs", count(map.vms)),
    map.resources.map(resource),
  );
}

export const cluster = {
  load: ({ ask, query: { cluster = "", by, share, page } }) =>
    ask("map", { cluster, by, share, page }),
  show: (map, { query: { cluster } }) => [
    heading([], "Cluster", cluster, statePills(map.states)),
    totals(map),
    heatMap(map, map.resources, "rack", (rack) => link("rack", { cluster, rack })),
  ],
};

export const rack = {
  load: ({ ask, query: { cluster = "", rack = "", by, share, page } }) =>
    ask("map", { cluster, rack, by, share, page }),
  show: (map, { query }) => [
    heading([clusterLink(query.cluster)], "Rack", rackName(query.rack), statePills(map.states)),
    totals(map),
    heatMap(map, map.resources, "machine", (id) => link("machine", { id })),
  ],
};
