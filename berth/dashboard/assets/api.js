// Asks the observer. The token stays in this tab, and never goes into an address or a cookie.

import { queryText } from "./route.js";

const PATIENCE_MS = 15000;

export class Refused extends Error {
  /** The status is 0 if nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text.trim().replace(/[^!-~]/g, "?")),
};

export async function get(path, parameters = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response, body;
  try {
    response = await fetch(`${path}?${queryText(parameters)}`, {
      headers,
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    body = await response.text();
  } catch {
    throw new Refused(0, "the observer does not answer");
  }
  if (response.ok) return JSON.parse(body);
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  throw new Refused(
    response.status,
    isJson ? JSON.parse(body).error : `the observer answered ${response.status}`,
  );
}
