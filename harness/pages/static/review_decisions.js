// What the teacher has decided on the class page, kept in the browser over a reload.
//
// A *decision* is a score and a comment, both as typed. Each *answer* has one, which may be blank.
// A group's decision goes to all its members but those that are *apart*.
"use strict";

const BLANK = { score: "", comment: "" };

/** The score as a number, null if there is none, or NaN if it is not a number. */
function pointsOf(decision) {
  const text = decision.score.trim().replace(",", ".");
  if (text === "") return null;
  return /^(\d+\.?\d*|\.\d+)$/.test(text) ? Number(text) : NaN;
}

function isSame(one, other) {
  return Object.is(pointsOf(one), pointsOf(other)) && one.comment.trim() === other.comment.trim();
}

/** The browser's storage, which may be switched off or full. */
const storage = {
  works: true,
  read(key) {
    return this.attempt(() => JSON.parse(localStorage.getItem(`gnncheck ${key}`)));
  },
  write(key, value) {
    this.attempt(() => localStorage.setItem(`gnncheck ${key}`, JSON.stringify(value)));
  },
  remove(key) {
    this.attempt(() => localStorage.removeItem(`gnncheck ${key}`));
  },
  attempt(action) {
    try {
      return action();
    } catch {
      this.works = false;
      return null;
    }
  },
};

/** One student's answer to one task. */
class Answer {
  /** `override` is its row in the overrides that this page was graded with, if any. */
  constructor(member, group, override) {
    this.name = member.name;
    this.key = member.key;
    this.needsReview = member.needsReview;
    this.group = group;
    this.graded = override ? { score: override.score, comment: override.comment } : BLANK;
    this.saved = this.graded;
    this.decision = this.graded;
    this.isApart = false;
    this.isRestored = false;
    this.restore();
  }

  restore() {
    const kept = storage.read(this.key);
    if (!kept) return;
    const sameOverrides = isSame(kept.graded, this.graded);
    if (!sameOverrides && isSame(kept.decision, this.graded)) {
      storage.remove(this.key); // It has been saved, and graded with.
      return;
    }
    // Otherwise the row has been changed in the file since, and the file has the last word.
    if (!sameOverrides && !isSame(kept.saved, this.graded)) return;
    this.decision = kept.decision;
    this.saved = kept.saved;
    this.isApart = kept.isApart;
    this.isRestored = true;
  }

  keep() {
    const { graded, saved, decision, isApart } = this;
    storage.write(this.key, { graded, saved, decision, isApart });
  }

  noteSaved() {
    this.saved = this.decision;
    this.keep();
  }

  get isValid() {
    const points = pointsOf(this.decision);
    return points === null || points <= this.group.points;
  }

  get hasMark() {
    return this.isValid && pointsOf(this.decision) !== null;
  }

  get isToReview() {
    return this.needsReview && !this.hasMark;
  }

  get isUnsaved() {
    return !isSame(this.decision, this.saved);
  }

  get isGraded() {
    return isSame(this.decision, this.graded);
  }
}

/** Answers to one task that behave alike. */
class Group {
  constructor(plain, overrideOf) {
    this.task = plain.task;
    this.points = plain.points;
    this.computed = plain.computed;
    this.answers = plain.members.map(
      (member) => new Answer(member, this, overrideOf(member.name, plain.task)),
    );
    this.decision = this.sharedDecision();
    // So marking the group never replaces an override that was given to one member alone.
    for (const answer of this.answers) {
      if (!isSame(answer.decision, this.decision)) answer.isApart = true;
    }
  }

  /** The decision that the group was given in this browser, or else that of over half of it. */
  sharedDecision() {
    const together = this.answers.filter((answer) => !answer.isApart);
    const restored = together.find((answer) => answer.isRestored);
    if (restored) return restored.decision;

    let leader = BLANK;
    let lead = 0;
    for (const { decision } of together) {
      // Boyer and Moore's vote: only the last leader can have a majority.
      if (lead === 0) leader = decision;
      lead += isSame(decision, leader) ? 1 : -1;
    }
    const votes = together.filter((answer) => isSame(answer.decision, leader)).length;
    return 2 * votes > together.length ? leader : BLANK;
  }

  get together() {
    return this.answers.filter((answer) => !answer.isApart);
  }

  /** Give a decision to this answer if it is apart, and otherwise to the group. */
  decide(answer, decision) {
    if (!answer.isApart) this.decision = decision;
    for (const each of answer.isApart ? [answer] : this.together) {
      each.decision = decision;
      each.keep();
    }
  }

  setApart(answer, isApart) {
    answer.isApart = isApart;
    if (!isApart) answer.decision = this.decision;
    answer.keep();
  }
}
