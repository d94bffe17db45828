// Batch jobs, and one job's stages and tasks.

import { h } from "../dom.js";
import { count, duration } from "../format.js";
import {
  card,
  faint,
  heading,
  legendOf,
  meter,
  nothing,
  notice,
  pager,
  pill,
  stat,
  table,
  track,
  when,
} from "../parts.js";
import { link } from "../route.js";

const took = (job, now) => duration(Math.max((job.ended ?? now) - job.submitted, 0));
const PHASES = [
  ["finished", "series-3"],
  ["running", "series-1"],
  ["queued", "series-2"],
  ["waiting", "series-4", "to be sent again"],
  ["failed", "fenced"],
  ["cancelled", "series-6"],
  ["unsent", "empty", "not sent yet"],
];

export const jobs = {
  load: ({ ask, query: { page } }) => ask("jobs", { page }),
  show(found, { overview: { now } }) {
    const columns = [
      ["Job", (job) => h("a", { href: link("job", { id: job.job }) }, job.job)],
      ["Name", (job) => job.name],
      ["State", (job) => pill(job.state)],
      ["Progress", (job) => track([job.tasks_finished / (job.tasks || 1), "series-3"])],
      ["#Tasks finished", (job) => `${count(job.tasks_finished)} of ${count(job.tasks)}`],
      ["Submitted", (job) => when(job.submitted)],
      ["#Duration", (job) => took(job, now)],
      ["Why", (job) => job.reason && h("div.clipped", job.reason.split("\n")[0])],
    ];
    const none = nothing(
      "No jobs yet",
      "Submit one with ",
      h("code", "berth jobs submit FILE"),
      ". It shows once a scheduler has taken it.",
    );
    return [
      h("h1", "Batch jobs"),
      h("section.card", table(found.rows, columns, none), pager(found)),
    ];
  },
};

function estimateOf(copy) {
  const chosen = copy?.estimates[0];
  return (
    chosen && [
      duration(chosen.cost),
      faint(` (wait ${duration(chosen.wait)}, run ${duration(chosen.run)})`),
    ]
  );
}

const TASKS = [
  ["Task", (task) => task.id],
  ["State", (task) => [pill(task.state), " ", task.copy?.opportunistic && faint("opportunistic")]],
  ["Server", (task) => task.copy?.server],
  ["Estimate at dispatch", (task) => estimateOf(task.copy)],
  [
    "#Ran for",
    ({ copy }) => copy?.ended && copy.started && duration(Math.max(copy.ended - copy.started, 0)),
  ],
  ["#Failures", (task) => count(task.failures)],
  ["Failed on", (task) => [...new Set(task.failed_on)].join(", ")],
];

function stage({ name, tasks, state, counts }) {
  const phases = PHASES.filter(([phase]) => counts[phase]);
  const entry = ([phase, colour, text = phase]) => [colour, `${count(counts[phase])} ${text}`];
  return meter(
    [name, " ", pill(state, state === "unsent" ? "not sent yet" : state)],
    h(
      "div",
      track(...phases.map(([phase, colour]) => [counts[phase] / tasks, colour])),
      legendOf(phases.map(entry)),
    ),
    `${count(counts.finished ?? 0)} of ${count(tasks)} finished`,
  );
}

function progressCards({ stages, tasks }) {
  return [
    stages.total > 0 &&
      card(
        "Stages",
        null,
        h("div.meters.parted", stages.rows.map(stage)),
        pager(stages, "stages"),
      ),
    card(
      "Tasks",
      h("span.faint.small", "Those that were sent, failures first"),
      table(tasks.rows, TASKS, nothing("No task has been sent")),
      pager(tasks),
    ),
  ];
}

export const job = {
  load: ({ ask, query: { id, page, stages } }) => ask("job", { id, page, stages }),
  show({ status, progress }, { overview: { now } }) {
    return [
      heading(
        [h("a", { href: link("jobs") }, "Jobs")],
        "Job",
        status.job,
        pill(status.state),
        faint(status.name),
      ),
      status.reason && notice(status.state === "failed" ? "bad" : "warn", h("span.lines", status.reason)),
      h(
        "div.stats",
        stat("Tasks finished", count(status.tasks_finished), `of ${count(status.tasks)}`),
        stat("Duration", took(status, now), ["since ", when(status.submitted)]),
        stat("Duplicates", count(status.duplicates), "second copies of tasks"),
      ),
      progress ? progressCards(progress) : card("Tasks", null, nothing("Reading them…")),
    ];
  },
};
