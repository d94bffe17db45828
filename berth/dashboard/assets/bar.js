// What every page has: the bar at the top, and notices about the zone and the observer.

import { h } from "./dom.js";
import { count, dateAndClock, duration, plural, sum } from "./format.js";
import { paintAll } from "./mosaic.js";
import { notice, pill } from "./parts.js";
import { link, route } from "./route.js";

const LATE_SECONDS = 10;
const FEEDS = {
  history: "History",
  latency: "Latency",
  jobs: "Batch jobs",
  summary: "The count of waiting requests and flaws",
};
const TYPING_MS = 150;
let typing;

function search(text) {
  clearTimeout(typing);
  const address = link("search", { q: text.trim() });
  if (route().page === "search") location.replace(address);
  else if (text.trim()) location.hash = address;
}

function searchForm(query) {
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => search(target.value), TYPING_MS);
  }
  function onsubmit(event) {
    event.preventDefault();
    search(event.target.elements.q.value);
    document.getElementById("page").focus();
  }
  const field = {
    id: "search",
    name: "q",
    type: "search",
    value: query.q,
    autocomplete: "off",
    spellcheck: "false",
  };
  const words = {
    placeholder: "Find a VM, request or machine  ( / )",
    "aria-label": "Find a VM, request or machine",
  };
  return h("form", { role: "search", onsubmit }, h("input", { ...field, ...words, oninput }));
}

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  paintAll();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem("theme") ?? system) !== system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", system === "dark" ? "light" : "dark");
  applyTheme();
}

function pulse(overview, error) {
  if (error || !overview) return h("span.pulse.warn", error?.status === 0 ? "Offline" : "Not live");
  if (overview.silent_seconds > LATE_SECONDS) return h("span.pulse.bad", "No Kafka");
  if (overview.problems.length)
    return h("span.pulse.bad", overview.unanswered_seconds > LATE_SECONDS ? "Stalled" : "Not serving");
  if (overview.lag_seconds > LATE_SECONDS)
    return h("span.pulse.warn", `${duration(overview.lag_seconds)} behind`);
  return h("span.pulse.good", "Live");
}

export function bar({ zones = [], zone, overview }, error) {
  const { page, query } = route();
  const tab = (name, text, tone, number) =>
    h(
      "a",
      { href: link(name), "aria-current": page === name && "page" },
      text,
      number > 0 && pill(tone, count(number)),
    );
  const onchange = ({ target }) => (location.hash = link("", { zone: target.value }));
  const option = ({ zone: name }) =>
    h("option", { value: name, selected: name === zone, "data-key": name + zone }, `Zone ${name}`);
  return [
    h(
      "a.brand",
      { href: link("") },
      h("img", { src: "assets/icon.svg", alt: "", width: 20, height: 20 }),
      "Berth",
    ),
    zones.length > 0 && [
      h("select", { "aria-label": "Zone", onchange }, zones.map(option)),
      h(
        "nav",
        { "aria-label": "Pages" },
        tab("", "Overview"),
        tab("fleet", "Fleet", "waiting", needingALook(overview)),
        tab("rejections", "Rejections"),
        tab("jobs", "Jobs", "moving", overview?.running_jobs),
        tab("alerts", "Alerts", "failed", overview?.alerts),
      ),
      searchForm(query),
      pulse(overview, error),
      h(
        "button",
        { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" },
        "◐",
      ),
    ],
  ];
}

export function notices({ overview, page, zone }) {
  const { held_failovers: held, silent_seconds, lag_seconds, history, sequence, alerts } = overview;
  const isIndexing =
    ["search", "vm", "request", "machine"].includes(page) &&
    (history?.sequence ?? 0) < sequence * 0.95 - 5000;
  return [
    silent_seconds > LATE_SECONDS &&
      notice(
        "bad",
        `Kafka has not answered the observer for ${duration(silent_seconds)}, so this may be out of date.`,
      ),
    overview.problems.length > 0 &&
      notice(
        "bad",
        h(
          "b",
          overview.unanswered_seconds > LATE_SECONDS
            ? `An input has had no answer for ${duration(overview.unanswered_seconds)}: `
            : "The zone cannot answer: ",
        ),
        `${overview.problems.join("; ")}.`,
      ),
    lag_seconds > LATE_SECONDS &&
      notice("warn", `The observer is ${duration(lag_seconds)} behind the ledger.`),
    alerts > 0 &&
      page === "" &&
      notice(
        "bad",
        h("a", { href: link("alerts") }, plural(alerts, "alert")),
        ": the ledger breaks a hard rule, or could not be checked.",
      ),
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
        `The ledger is still being indexed: ${count(history?.sequence ?? 0)} of ${count(sequence)} events so far.`,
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

function needingALook(overview) {
  return sum(Object.values(overview?.states ?? {})) + (overview?.flaws ?? 0);
}
