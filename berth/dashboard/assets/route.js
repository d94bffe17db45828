// The address says all that is shown: #/PAGE?zone=...&more.

/** Choices that hold from page to page. */
const CARRIED = ["zone", "by", "minutes"];

export function route() {
  const [page, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { page, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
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
