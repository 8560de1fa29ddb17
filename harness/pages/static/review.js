// Shows one group of the class page at a time, and takes the teacher's keys and clicks.
// Students' text is put into the page only as `textContent`.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const plain = JSON.parse(byId("class").textContent);
const overrides = new Map(plain.overrides.map((row) => [rowKey(row.name, row.task), row]));
const groups = plain.groups.map(
  (group) => new Group(group, (name, task) => overrides.get(rowKey(name, task))),
);
const answers = groups.flatMap((group) => group.answers);

// The page has an entry in the list, and a panel, for each group and in the same order.
const entries = all(".entry");
const panels = all(".group");
const entryOf = (group) => entries[groups.indexOf(group)];
const panelOf = (group) => panels[groups.indexOf(group)];

const FILTERS = {
  all: () => true,
  lost: (group) => group.computed !== group.points,
  review: (group) => group.answers.some((answer) => answer.needsReview),
};
let filter = "all";
/** The answer that is shown, or null for the class at a glance. */
let shown = null;

// Drawing

function show(answer) {
  shown = answer;
  const group = answer?.group;
  byId("overview").hidden = Boolean(group);
  byId("decision").hidden = !group;
  byId("to-overview").setAttribute("aria-current", !group);
  groups.forEach((each, place) => {
    panels[place].hidden = each !== group;
    entries[place].setAttribute("aria-current", each === group);
  });
  if (group) drawMember();
  (group ? entryOf(group) : byId("to-overview")).scrollIntoView({ block: "nearest" });
  byId("panels").scrollTop = 0;
  byId("panels").focus({ preventScroll: true });
  rememberPlace();
}

function drawMember() {
  const { group } = shown;
  const own = group.answers.indexOf(shown);
  for (const selector of [".code-of", ".findings-of"]) {
    all(selector, panelOf(group)).forEach((part, place) => (part.hidden = place !== own));
  }
  const buttons = all(".member", panelOf(group));
  buttons.forEach((button, place) => button.setAttribute("aria-current", place === own));
  buttons[own]?.scrollIntoView({ block: "nearest" });

  const size = group.answers.length;
  byId("heading").textContent = `${group.task}: ${size > 1 ? `${size} answers alike` : shown.name}`;
  byId("score").value = shown.decision.score;
  byId("score").placeholder = group.computed ?? "";
  byId("out-of").textContent = `of ${group.points}`;
  byId("comment").value = shown.decision.comment;
  byId("apart").checked = shown.isApart;
  byId("apart").parentElement.hidden = size === 1;
  drawDecision();
}

/** Draw all that changes while the teacher types. */
function drawDecision() {
  const { group } = shown;
  byId("score").setAttribute("aria-invalid", !shown.isValid);
  byId("reach").classList.toggle("bad", !shown.isValid);
  byId("reach").textContent = shown.isValid
    ? reachInWords()
    : `The mark must be a number from 0 to ${group.points}.`;
  all(".member", panelOf(group)).forEach((button, place) => {
    const { name, isApart, decision } = group.answers[place];
    button.classList.toggle("apart", isApart);
    button.textContent = isApart && decision.score ? `${name}: ${decision.score}` : name;
  });
  drawEntry(group);
  drawStatus();
}

function reachInWords() {
  const { answers, together, computed } = shown.group;
  const apart = answers.length - together.length;
  const ifEmpty = computed === null ? "there is no mark yet" : `gnncheck's ${computed} stands`;
  let who = `all ${answers.length} members`;
  if (apart) who = `${counted(together.length, "member")}, and not to the ${apart} apart`;
  if (shown.isApart || answers.length === 1) who = `${shown.name} alone`;
  return `This goes to ${who}. While the mark is empty, ${ifEmpty}.`;
}

function drawEntry(group) {
  const entry = entryOf(group);
  const points = pointsOf(group.decision);
  const isValid = group.answers.every((answer) => answer.isValid);
  const hasApart = group.together.length < group.answers.length;
  const score = points === null ? (group.computed ?? "–") : `✓ ${points}`;
  entry.querySelector(".score").textContent = isValid ? `${score}${hasApart ? "*" : ""}` : "!";
  entry.classList.toggle("invalid", !isValid);
  entry.classList.toggle("decided", points !== null);
  entry.classList.toggle("settled", !group.answers.some((answer) => answer.isToReview));
}

function drawStatus() {
  const unsaved = answers.filter((answer) => answer.isUnsaved).length;
  let status = "";
  if (unsaved) {
    status = `${counted(unsaved, "change")} not saved`;
    if (!storage.works) status += ", and this browser will not keep them over a reload";
  } else if (answers.some((answer) => !answer.isGraded)) {
    status = "Downloaded. Grade again with that file as --overrides";
  }
  byId("status").textContent = status;
  byId("status").className = unsaved ? "unsure" : "good";
  byId("to-review").textContent = answers.filter((answer) => answer.isToReview).length;
}

function setFilter(name) {
  filter = name;
  for (const button of all("[data-filter]")) {
    button.setAttribute("aria-pressed", button.dataset.filter === name);
  }
  groups.forEach((group, place) => (entries[place].hidden = !FILTERS[name](group)));
  for (const task of all(".task")) task.hidden = !task.querySelector(".entry:not([hidden])");
  rememberPlace();
}

function rememberPlace() {
  history.replaceState(null, "", `#${filter}/${shown?.key ?? ""}`);
}

// Moving and marking

/** Go to the next listed group (1) or the one before (-1). The overview comes before them all. */
function moveGroup(step) {
  const listed = groups.filter((group) => FILTERS[filter](group) || group === shown?.group);
  const place = Math.min(listed.indexOf(shown?.group) + step, listed.length - 1);
  show(listed[place]?.answers[0] ?? null);
}

function moveMember(step) {
  const members = shown.group.answers;
  show(members.at((members.indexOf(shown) + step) % members.length));
}

function moveToReview() {
  const after = groups.indexOf(shown?.group) + 1;
  const inTurn = [...groups.slice(after), ...groups.slice(0, after)];
  const next = inTurn.flatMap((group) => group.answers).find((answer) => answer.isToReview);
  if (next) show(next);
}

function giveScore(points) {
  if (points === null) return;
  shown.group.decide(shown, { ...shown.decision, score: String(points) });
  drawMember();
}

function setApart(isApart) {
  if (shown.group.answers.length === 1) return;
  shown.group.setApart(shown, isApart);
  show(shown);
}

function save() {
  const invalid = answers.find((answer) => !answer.isValid);
  if (invalid) {
    show(invalid);
    byId("score").focus();
    return;
  }
  download("overrides.csv", overridesFile(plain.overrides, answers));
  for (const answer of answers.filter((each) => each.isUnsaved)) answer.noteSaved();
  drawStatus();
}

// Keys and clicks

const KEYS = {
  j: () => moveGroup(1),
  k: () => moveGroup(-1),
  n: moveToReview,
  s: save,
};
const KEYS_IN_A_GROUP = {
  l: () => moveMember(1),
  h: () => moveMember(-1),
  ArrowRight: () => moveMember(1),
  ArrowLeft: () => moveMember(-1),
  f: () => giveScore(shown.group.points),
  g: () => giveScore(shown.group.computed),
  c: () => byId("comment").focus(),
  a: () => setApart(!shown.isApart),
};

/** What a key does where it is pressed, if anything. */
function actionOf(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey) return key === "s" ? save : null;
  if (event.altKey || event.isComposing) return null;
  if (key === "Enter" && target.matches("input, #panels")) {
    return () => (shown?.isValid ?? true) && moveGroup(1);
  }
  if (target.matches("#score, #comment")) return key === "Escape" ? () => show(shown) : null;
  return KEYS[key] ?? (shown && KEYS_IN_A_GROUP[key]);
}

document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  const isTyping = event.target.matches("#score, #comment");
  if (action) {
    event.preventDefault();
    action();
  } else if (shown && /^\d$/.test(event.key) && !isShortcut && !isTyping) {
    byId("score").focus(); // The digit then lands there, in place of the old mark.
    byId("score").select();
  }
});

for (const field of [byId("score"), byId("comment")]) {
  field.addEventListener("input", () => {
    shown.group.decide(shown, { score: byId("score").value, comment: byId("comment").value });
    drawDecision();
  });
}
byId("apart").addEventListener("change", () => setApart(byId("apart").checked));
byId("save").addEventListener("click", save);
byId("to-overview").addEventListener("click", () => show(null));
for (const button of all("[data-filter]")) {
  button.addEventListener("click", () => {
    setFilter(button.dataset.filter);
    show(groups.find(FILTERS[filter])?.answers[0] ?? null);
  });
}
groups.forEach((group, place) => {
  entries[place].addEventListener("click", () => show(group.answers[0]));
  all(".member", panels[place]).forEach((button, member) => {
    button.addEventListener("click", () => show(group.answers[member]));
  });
});
for (const link of all("[data-answer]")) {
  const [name, task] = JSON.parse(link.dataset.answer);
  link.addEventListener("click", () => {
    show(answers.find((answer) => answer.name === name && answer.group.task === task));
  });
}

// Another tab has changed a mark of this class. Saving from here would leave that out.
const ownKeys = new Set(answers.map((answer) => `gnncheck ${answer.key}`));
window.addEventListener("storage", (event) => ownKeys.has(event.key) && location.reload());

const [lastFilter, lastAnswer] = location.hash.slice(1).split("/");
setFilter(Object.hasOwn(FILTERS, lastFilter) ? lastFilter : "all");
groups.forEach(drawEntry);
drawStatus();
show(answers.find((answer) => answer.key === lastAnswer) ?? null);
