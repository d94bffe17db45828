// Every zone that the observer follows, with what needs a look in each.

import { concernsIn } from "../concerns.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { outages, pulse } from "../notices.js";
import { faint, notice, resourceMeters, zoneLink } from "../parts.js";
import { survival } from "../resilience.js";

function standing(overview, zone) {
  const concerns = concernsIn(overview, zone);
  const size = `${plural(overview.machines, "machine")} and ${plural(overview.vms, "VM")}`;
  return [
    outages(overview),
    h("p.faint", [`${size}.`, ...overview.resilience.map(survival)].join(" ")),
    h("div.row", concerns.length ? concerns : faint("No machine or VM needs a look.")),
    resourceMeters(overview.resources),
  ];
}

const zoneCard = ({ zone, found, error }) =>
  h(
    "section.card",
    { "data-key": zone },
    h("div.row.apart", h("h2", zoneLink(zone)), pulse(found, error)),
    found ? standing(found, zone) : notice("warn", `It cannot be shown: ${error.message}.`),
  );

export const zones = {
  load: ({ askEach }) => askEach("overview"),
  show: (found) => [h("h1", "All zones"), h("div.zones", found.map(zoneCard))],
};
