// The address says all that is shown: #/PAGE?zone=...&more.

/** Choices that hold from page to page. */
const CARRIED = ["zone", "by", "share", "minutes"];
/** The parameters that say what a page is about. The others only choose how it is shown. */
const SUBJECT = ["zone", "id", "tenant", "cluster", "rack", "q"];

export function route(address = location.hash) {
  const [page, ...query] = address.replace(/^#\/?/, "").split("?");
  return { page, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function subjectOf(address) {
  const { page, query } = route(address);
  return JSON.stringify([page, ...SUBJECT.map((name) => query[name])]);
}

export function queryText(parameters) {
  return String(
    new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)),
  );
}

export function link(page, parameters = {}) {
  const { query } = route();
  const text = queryText({
    ...Object.fromEntries(CARRIED.map((name) => [name, query[name]])),
    ...parameters,
  });
  return `#/${page}${text && "?"}${text}`;
}

/** This page, with some parameters changed. */
export function here(changes) {
  const { page, query } = route();
  return link(page, { ...query, ...changes });
}
