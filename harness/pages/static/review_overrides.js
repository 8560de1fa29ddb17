// Writes the overrides file, as `read_overrides` in grading/records/overrides.py reads it.
"use strict";

const rowKey = (name, task) => JSON.stringify([name, task]);

/** The rows that this page was graded with, changed and added to by the teacher's decisions. */
function overridesFile(earlierRows, answers) {
  const rows = new Map(earlierRows.map((row) => [rowKey(row.name, row.task), row]));
  for (const answer of answers.filter((each) => !each.isGraded)) {
    const { name, decision } = answer;
    const task = answer.group.task;
    const notes = rows.get(rowKey(name, task))?.notes ?? {};
    const score = String(pointsOf(decision) ?? "");
    rows.set(rowKey(name, task), { name, task, score, comment: decision.comment.trim(), notes });
  }

  const headings = Object.keys(earlierRows[0]?.notes ?? {});
  const lines = [["name", "task", "score", "comment", ...headings.map(textCell)]];
  for (const row of rows.values()) {
    const notes = headings.map((heading) => textCell(row.notes[heading] ?? ""));
    lines.push([textCell(row.name), quoted(row.task), scoreCell(row), textCell(row.comment), ...notes]);
  }
  // Excel needs the byte order mark to read anything beyond ASCII.
  return "\ufeff" + lines.map((cells) => cells.join(",") + "\r\n").join("");
}

/** A cell that no spreadsheet takes for a formula. */
function textCell(text) {
  return quoted(/^\s*[=+\-@]/.test(text) ? `'${text}` : text);
}

function quoted(text) {
  return text === "" ? "" : `"${text.replaceAll('"', '""')}"`;
}

/** A score of 7 with the comment "5" would be refused, as it may be a 7,5 that was split. */
function scoreCell({ score, comment }) {
  return /^\d+$/.test(score) && /^\p{N}+$/u.test(comment) ? `${score}.0` : score;
}

function download(fileName, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  link.download = fileName;
  link.click();
}
