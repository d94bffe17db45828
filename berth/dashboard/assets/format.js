// Numbers, amounts and times for people. Amounts arrive in bytes, or in thousandths.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const exact = { maximumSignificantDigits: 3, roundingPriority: "lessPrecision" };
const shares = new Intl.NumberFormat("en", { ...exact, style: "percent", maximumFractionDigits: 2 });
const spans = new Intl.NumberFormat("en", { ...exact, maximumFractionDigits: 1 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const NAMES = new Map([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["disk", "Disk"],
  ["gpu", "GPU"],
]);
const BYTES = ["MiB", "GiB", "TiB", "PiB", "EiB"];

export const count = (number) => (number == null ? NONE : whole.format(number));
export const fraction = (value) => (value >= 100 ? whole : value >= 1 ? rough : fine).format(value);
export const compact = (number) => brief.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const capital = (word) => word[0].toUpperCase() + word.slice(1);
export const resourceName = (name) => NAMES.get(name) ?? name;

/** It is 0% or 100% only if it is exactly so. */
export function percent(share) {
  if (share == null) return NONE;
  if (share > 1e-9 && share < 0.0001) return "< 0.01%";
  return shares.format(share < 1 ? Math.min(share, 0.999) : share);
}

/** Several amounts of a resource, in the unit that suits the last: "3 of 16 cores". */
export function amount(resource, ...amounts) {
  const last = amounts.at(-1);
  let [scale, unit] = [1000, { cpu: "core", gpu: "GPU" }[resource]];
  if (resource === "memory" || resource === "disk") {
    const step =
      last && last < 2 ** 30
        ? 0
        : Math.min(Math.max(Math.floor(Math.log2(last / 10) / 10) - 2, 1), 4);
    [scale, unit] = [2 ** (20 + 10 * step), BYTES[step]];
  } else if (NAMES.has(resource)) unit += last === 1000 ? "" : "s";
  else unit = resource === "huge_pages" ? "GiB of huge pages" : resource;
  return `${amounts.map((value) => fraction(value / scale)).join(" of ")} ${unit}`;
}

export function size(amounts) {
  const part = ([name, value]) => amount(name, value) + (name === "disk" ? " disk" : "");
  return Object.entries(amounts)
    .filter(([, value]) => value)
    .map(part)
    .join(", ");
}

/** A VM's nodes and devices: "node 0, GPU 2, GPU 3". */
export function seat(where) {
  if (!where) return "";
  return [
    ...where.numa_nodes.map((node) => `node ${node}`),
    ...where.gpu_devices.map((index) => `GPU ${index}`),
    ...where.other_devices.map(({ resource, index }) => `${resource} ${index}`),
  ].join(", ");
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 1) return `${spans.format(seconds * 1000)} ms`;
  const [scale, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${spans.format(seconds / scale)} ${unit}`;
}

/** A time is seconds since 1970, or ISO text. */
export const dateOf = (time) => new Date(typeof time === "number" ? time * 1000 : time);
const two = (number) => String(number).padStart(2, "0");

export function clock(time) {
  const date = dateOf(time);
  return `${two(date.getHours())}:${two(date.getMinutes())}`;
}

export function dateAndClock(time) {
  const date = dateOf(time);
  const day = `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
  return `${day} ${clock(time)}:${two(date.getSeconds())}`;
}
