// The bar at the top of every page.

import { h } from "./dom.js";
import { count, sum } from "./format.js";
import { paintAll } from "./mosaic.js";
import { pulse } from "./notices.js";
import { pill } from "./parts.js";
import { link, route } from "./route.js";

/** The pages that stay open when another zone is picked. */
const OF_ANY_ZONE = ["fleet", "tenants", "rejections", "jobs", "alerts"];
const TYPING_MS = 150;
let typing = null;

function search(text) {
  clearTimeout(typing);
  typing = null;
  const address = link("search", { q: text.trim() });
  if (route().page === "search") location.replace(address);
  else if (text.trim()) location.hash = address;
}

/** Makes the field say what the address does, unless someone is typing. */
export function resetSearch() {
  const [field, text] = [document.getElementById("search"), route().query.q ?? ""];
  if (field && typing === null && field.value.trim() !== text) field.value = text;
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

export function bar({ zones = [], zone, overview }, error) {
  const { page, query } = route();
  const tab = (name, text, tone, number) =>
    h(
      "a",
      { href: link(name), "aria-current": page === name && "page" },
      text,
      number > 0 && pill(tone, count(number)),
    );
  const onchange = ({ target }) =>
    (location.hash = link(OF_ANY_ZONE.includes(page) ? page : "", { zone: target.value }));
  const option = ({ zone: name }) =>
    h("option", { value: name, selected: name === zone }, `Zone ${name}`);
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
        zones.length > 1 && tab("zones", "All zones"),
        tab("", "Overview"),
        tab("fleet", "Fleet", "waiting", needingALook(overview)),
        tab("tenants", "Tenants"),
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

function needingALook(overview) {
  const { states = {}, flaws, at_risk } = overview ?? {};
  return sum([...Object.values(states), flaws ?? 0, at_risk ?? 0]);
}
