import { all, element, fragment, keys, one } from "./common.js";

const timeline = one("#timeline");
const detail = one("#detail");
const base = `/runs/${timeline.dataset.run}`;
const current = () => one(".step[aria-current]");
const rowOf = (number) => one(`.step[data-step="${number}"]`);
const findings = () => all("#findings [data-finding]");
let selected = Number(timeline.dataset.step);
let request;

const failure = (error) => element("p", "notice bad", `Could not load this: ${error.message}.`);

function revealMarks() {
  for (const mark of all("mark", detail)) mark.closest("details")?.setAttribute("open", "");
  one(".value mark", detail)?.scrollIntoView({ block: "center" });
}

function addFindingsToDetail() {
  const own = findings().filter((finding) => Number(finding.dataset.step) === selected);
  const notices = own.map(({ dataset, children }) => element("p", `notice ${dataset.severity}`, children[2].textContent));
  one(".own-findings", detail)?.replaceChildren(...notices);
}

function flagRows() {
  for (const flag of all(".step .flags [data-flag]")) flag.remove();
  for (const { dataset } of findings()) {
    const flag = element("span", `badge ${dataset.severity}`, dataset.finding);
    flag.dataset.flag = "";
    one(`.step[data-step="${dataset.step}"] .flags`)?.append(flag, " ");
  }
}

/** Shows the rows around a distant step, which spares finding the findings again. */
async function jump(number) {
  const rows = await fragment(`${base}/parts/rows?start=${Math.max(number - 30, 1)}&step=${number}`);
  one("#steps").replaceChildren(rowOf(0), rows);
  flagRows();
  rowOf(number)?.scrollIntoView({ block: "center" });
  watchEnd();
}

async function select(number, { remember = true, quiet = false } = {}) {
  if (!rowOf(number) && !timeline.dataset.kinds) await jump(number).catch(() => {});
  const row = rowOf(number);
  const url = new URL(row?.href ?? `${base}?step=${number}`, location);
  if (!row) return location.assign(url);
  for (const chosen of all(".step[aria-current]")) chosen.removeAttribute("aria-current");
  row.setAttribute("aria-current", "step");
  selected = number;
  if (!quiet) {
    detail.classList.add("shown");
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
    history[remember ? "pushState" : "replaceState"](null, "", url);
  }
  request?.abort();
  const { signal } = (request = new AbortController());
  try {
    detail.replaceChildren(await fragment(`${base}/parts/step?step=${number}`, { signal }));
    detail.scrollTop = 0;
    addFindingsToDetail();
  } catch (error) {
    if (!signal.aborted) detail.replaceChildren(failure(error));
  }
}

const extending = new WeakMap();

/** Replaces a link to more steps with those steps. */
function extend(link) {
  const load = async () => {
    const rows = await fragment(link.dataset.rows);
    const anchor = link.nextElementSibling;
    const before = anchor?.getBoundingClientRect().top;
    link.replaceWith(rows);
    if (anchor) timeline.scrollTop += anchor.getBoundingClientRect().top - before;
    watchEnd();
    flagRows();
  };
  if (!extending.has(link)) extending.set(link, load().finally(() => extending.delete(link)));
  return extending.get(link);
}

const observer = new IntersectionObserver((seen) => seen.forEach((each) => each.isIntersecting && extend(each.target)));

function watchEnd() {
  observer.disconnect();
  all(".further.later").forEach((link) => observer.observe(link));
}

async function move(side) {
  const row = current() ?? rowOf(0);
  if (row[side]?.matches(".further")) await extend(row[side]);
  if (row[side]?.matches(".step")) select(Number(row[side].dataset.step), { remember: false });
}

function nextFinding() {
  const steps = [...new Set(findings().map((finding) => Number(finding.dataset.step)))].sort((a, b) => a - b);
  if (steps.length) select(steps.find((step) => step > selected) ?? steps[0]);
}

async function loadFindings() {
  one("#findings").replaceChildren(await fragment(`${base}/parts/findings`).catch(failure));
  flagRows();
  addFindingsToDetail();
}

/** A running run's rows are fetched again from the first that is still open. */
async function follow() {
  const open = one(".step[data-waiting]");
  const last = all(".step").at(-1);
  if (!one(".further.later") && !document.hidden) {
    const start = open ? Number(open.dataset.step) : Number(last.dataset.step) + 1;
    const query = `start=${start}&end=${Number(last.dataset.step) + 100}&live=true&${timeline.dataset.kinds}`;
    const rows = await fragment(`${base}/parts/rows?${query}`).catch(() => null);
    if (rows && !one("[data-running]", rows)) return location.reload();
    if (rows) show(rows, start);
  }
  setTimeout(follow, 1000);
}

function show(rows, start) {
  const atEnd = timeline.scrollHeight - timeline.scrollTop - timeline.clientHeight < 40;
  const wasWaiting = current()?.hasAttribute("data-waiting");
  one("[data-running]", rows).remove();
  all(".step").filter((row) => Number(row.dataset.step) >= start).forEach((row) => row.remove());
  one("#steps").append(rows);
  rowOf(selected)?.setAttribute("aria-current", "step");
  if (wasWaiting && !current()?.hasAttribute("data-waiting")) select(selected, { quiet: true });
  if (atEnd) timeline.scrollTop = timeline.scrollHeight;
  watchEnd();
  flagRows();
}

addEventListener("click", (event) => {
  const target = event.target.closest("a[data-step], a.further, .close");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.matches(".close")) detail.classList.remove("shown");
  else if (target.matches(".further")) extend(target);
  else select(Number(target.dataset.step));
});

addEventListener("toggle", async ({ target }) => {
  const url = target.dataset.part;
  if (!target.open || !url) return;
  delete target.dataset.part;
  target.lastElementChild.replaceChildren(await fragment(url).catch(failure));
}, true);

addEventListener("popstate", () => location.reload());

const arrow = (side) => (event) => (event.target.closest("#detail") ? false : void move(side));
Object.assign(keys, {
  j: () => void move("nextElementSibling"),
  k: () => void move("previousElementSibling"),
  ArrowDown: arrow("nextElementSibling"),
  ArrowUp: arrow("previousElementSibling"),
  n: nextFinding,
  w: () => location.assign(`${base}/why${selected ? `?step=${selected}` : ""}`),
  g: () => one("#go").focus(),
  Escape: () => detail.classList.remove("shown"),
});

if (selected) current()?.scrollIntoView({ block: "center" });
revealMarks();
watchEnd();
loadFindings();
if ("running" in timeline.dataset) follow();
