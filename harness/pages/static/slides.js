// Presents the claims page. A slide has *steps*: one for each round of refinement that it draws,
// or just one, and then one more that shows its answer.
"use strict";

/** A node's radius is 11 pixels at scale 1. This keeps it within 1/16 of the screen's height. */
const LARGEST_SCALE_PER_PIXEL = 1 / (11 * 16);
const SMALLEST_SCALE = 0.2;
/** The search for a scale ends when it is known to within this. */
const SCALE_PRECISION = 0.08;

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const deck = byId("deck");
const slides = all(".slide");
let current = 0;
let step = 0;

function roundsOf(slide) {
  return Math.max(1, ...all(".rounds", slide).map((row) => row.children.length));
}

function lastStepOf(slide) {
  return roundsOf(slide) - (slide.querySelector(".answer") ? 0 : 1);
}

function show(place, newStep = 0) {
  if (!slides[place]) return;
  const isAnotherSlide = deck.hidden || place !== current;
  current = place;
  step = newStep;
  const slide = slides[current];
  slide.classList.toggle("answered", step === roundsOf(slide));
  for (const row of all(".rounds", slide)) {
    const now = Math.min(step, row.children.length - 1);
    [...row.children].forEach((figure, round) => figure.classList.toggle("now", round === now));
  }
  if (isAnotherSlide) arrive(slide);
}

function arrive(slide) {
  deck.hidden = false;
  document.body.classList.add("presenting");
  byId("code").hidden = true;
  for (const each of slides) each.hidden = each !== slide;
  fit();
  byId("place").textContent = `${current + 1} / ${slides.length}`;
  history.replaceState(null, "", `#present/${slide.dataset.name}`);
}

/** Enlarge the slide's drawings as far as they all still fit, by bisection. */
function fit() {
  const area = slides[current].querySelector(".figures");
  let fitting = SMALLEST_SCALE;
  let tooLarge = window.innerHeight * LARGEST_SCALE_PER_PIXEL;
  while (tooLarge - fitting > SCALE_PRECISION) {
    const scale = (fitting + tooLarge) / 2;
    area.style.setProperty("--scale", scale);
    if (holdsItsFigures(area)) fitting = scale;
    else tooLarge = scale;
  }
  area.style.setProperty("--scale", fitting);
}

function holdsItsFigures(area) {
  const room = area.getBoundingClientRect();
  return all("figcaption", area).every((caption) => {
    const { bottom, right } = caption.getBoundingClientRect();
    return bottom <= room.bottom + 0.5 && right <= room.right + 0.5;
  });
}

function goOn() {
  if (step < lastStepOf(slides[current])) show(current, step + 1);
  else show(current + 1);
}

function goBack() {
  if (step > 0) show(current, step - 1);
  else if (current > 0) show(current - 1, lastStepOf(slides[current - 1]));
}

function toggleCode() {
  const claim = slides[current].dataset.claim;
  if (!claim) return;
  const code = byId("code");
  code.replaceChildren(...all("pre.code", byId(claim)).map((each) => each.cloneNode(true)));
  code.hidden = !code.hidden;
  code.focus();
}

function toggleFullScreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
}

function leave() {
  const claim = slides[current].dataset.claim ?? "";
  deck.hidden = true;
  document.body.classList.remove("presenting");
  history.replaceState(null, "", `#${claim}`);
  byId(claim)?.scrollIntoView();
}

function showNamed(name) {
  show(Math.max(0, slides.findIndex((slide) => slide.dataset.name === name)));
}

function followAddress() {
  const [mode, name] = location.hash.split("/");
  if (mode === "#present") showNamed(name);
}

// A presenter's remote control sends PageDown and PageUp.
const KEYS = {
  ArrowRight: goOn,
  PageDown: goOn,
  " ": goOn,
  Enter: goOn,
  ArrowLeft: goBack,
  PageUp: goBack,
  Backspace: goBack,
  ArrowDown: () => show(current + 1),
  ArrowUp: () => show(current - 1),
  Home: () => show(0),
  End: () => show(slides.length - 1),
  c: toggleCode,
  f: toggleFullScreen,
  Escape: leave,
};
/** The other keys then scroll the code. */
const KEYS_OVER_CODE = { c: toggleCode, Escape: toggleCode };
const KEYS_WHILE_READING = { p: () => show(current) };

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  let keys = byId("code").hidden ? KEYS : KEYS_OVER_CODE;
  if (deck.hidden) keys = KEYS_WHILE_READING;
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

byId("present").addEventListener("click", () => show(0));
byId("on").addEventListener("click", goOn);
byId("back").addEventListener("click", goBack);
byId("leave").addEventListener("click", leave);
for (const slide of slides) slide.addEventListener("click", goOn);
for (const button of all("[data-slide]")) {
  button.addEventListener("click", () => showNamed(button.dataset.slide));
}
window.addEventListener("resize", () => deck.hidden || fit());
window.addEventListener("hashchange", followAddress);
followAddress();
