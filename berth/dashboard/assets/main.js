// Loads the page that the address names, shows it, and does so again every two seconds.
//
// A page has `load(context)`, which fetches, and `show(data, context)`, which builds elements.

import { get, Refused, token } from "./api.js";
import { applyTheme, bar, resetSearch } from "./bar.js";
import { h, hideTip, patch } from "./dom.js";
import { paintAll } from "./mosaic.js";
import { notices, staleNotice } from "./notices.js";
import { alerts, rejections } from "./pages/faults.js";
import { fleet } from "./pages/fleet.js";
import { job, jobs } from "./pages/jobs.js";
import { machine } from "./pages/machine.js";
import { request } from "./pages/request.js";
import { search } from "./pages/search.js";
import { tenant, tenants } from "./pages/tenants.js";
import { vm } from "./pages/vm.js";
import { cluster, overview, rack } from "./pages/zone.js";
import { zones } from "./pages/zones.js";
import { nothing, notice } from "./parts.js";
import { here, link, route, subjectOf } from "./route.js";

const REFRESH_MS = 2000;
const PAGES = new Map(
  Object.entries({
    "": overview,
    zones,
    cluster,
    rack,
    machine,
    vm,
    request,
    search,
    fleet,
    tenants,
    tenant,
    rejections,
    jobs,
    job,
    alerts,
  }),
);
const main = document.getElementById("page");

let turn = 0;
let timer;
/** What was last shown, to keep on the screen while the observer is away. */
let last = { context: {} };
/** How far each address was scrolled when it was left, for Back and Forward. */
const scrolls = new Map();
/** What to do once the page of a new address is there. */
let onArrival = null;

async function load(context) {
  context.zones = await get("dashboard/zones");
  const largest = context.zones.reduce((best, zone) =>
    zone.machines > best.machines ? zone : best,
  );
  context.zone = context.query.zone ?? largest.zone;
  context.ask = (view, parameters, zone = context.zone) =>
    get(`dashboard/${encodeURIComponent(zone)}/${view}`, parameters);
  // Each zone's {found} or {error}.
  context.askEach = (view, parameters) =>
    Promise.all(
      context.zones.map(({ zone }) =>
        context.ask(view, parameters, zone).then(
          (found) => ({ zone, found }),
          (error) => ({ zone, error }),
        ),
      ),
    );
  context.overview = await context.ask("overview");
  if (!PAGES.has(context.page)) throw new Refused(404, "there is no such page");
  return PAGES.get(context.page).load(context);
}

function signIn() {
  function onsubmit(event) {
    event.preventDefault();
    token.set(event.target.elements.token.value);
    refresh();
  }
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "This dashboard needs its token"),
    h(
      "label.faint",
      { for: "token" },
      "The one that the observer was started with. It is kept until this tab closes.",
    ),
    h("input", {
      id: "token",
      type: "password",
      autocomplete: "current-password",
      required: true,
      autofocus: true,
    }),
    token.get() && notice("bad", "That is not the token."),
    h("button", "Open"),
  );
}

function failurePage({ status, message }, { query }) {
  if (status === 401) return signIn();
  const back = query.id
    ? h("a", { href: link("search", { q: query.id }) }, "Search all zones for it")
    : h("a", { href: link("", { zone: null }) }, "Go to the overview");
  if (status === 404) return h("section.card", nothing("Not found", `${message}. `, back));
  return h(
    "section.card",
    nothing(status === 503 ? "One moment" : "This cannot be shown", `${message}. Trying again…`),
  );
}

async function refresh() {
  clearTimeout(timer);
  const [mine, address, context] = [++turn, location.hash, route()];
  let data, error;
  try {
    data = await load(context);
  } catch (caught) {
    error = caught;
    if (!(error instanceof Refused)) reportError(error);
  }
  if (mine !== turn) return;
  if (!document.hidden && error?.status !== 401) timer = setTimeout(refresh, REFRESH_MS);
  const isFinal = [400, 401, 404].includes(error?.status);
  const isStale = Boolean(error) && !isFinal && last.address === address;
  if (!error) last = { address, context, data, time: Date.now() / 1000 };
  const shown = error && !isStale ? null : PAGES.get(context.page).show(last.data, last.context);
  patch(
    document.getElementById("bar"),
    bar(context.zones || isFinal ? context : last.context, isFinal ? null : error),
  );
  patch(
    main,
    isStale && staleNotice(error, last.time),
    shown ? [notices(last.context), shown] : failurePage(error, context),
  );
  main.classList.toggle("stale", isStale);
  document.title = [main.querySelector("h1")?.textContent, context.zone, "Berth"]
    .filter(Boolean)
    .join(" · ");
  paintAll();
  onArrival?.();
  onArrival = null;
  // A link that is passed on must name its zone.
  if (!error && !context.query.zone && context.overview.machines) {
    history.replaceState(history.state, "", here({ zone: context.zone }));
    last.address = location.hash;
  }
}

addEventListener("hashchange", ({ oldURL }) => {
  const [left, isReturn] = [new URL(oldURL).hash, history.state?.isVisited];
  scrolls.set(left, scrollY);
  history.replaceState({ isVisited: true }, "");
  if (isReturn || subjectOf(left) !== subjectOf(location.hash))
    onArrival = () => {
      scrollTo(0, (isReturn && scrolls.get(location.hash)) || 0);
      if (!document.activeElement.matches("#bar :is(input, select)"))
        main.focus({ preventScroll: true });
    };
  hideTip();
  resetSearch();
  refresh();
});
addEventListener("keydown", (event) => {
  const field = document.getElementById("search");
  if (event.key === "Escape") hideTip();
  if (event.key === "/" && field && !event.target.matches("input")) {
    event.preventDefault();
    field.focus();
    field.select();
  }
});
addEventListener("resize", paintAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintAll);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
history.scrollRestoration = "manual";
history.replaceState({ isVisited: true }, "");
applyTheme();
refresh();
