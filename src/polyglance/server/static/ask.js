// The Ask tab.

import { post, shrink } from "./api.js";
import { announce, bar, byId, el, fill, foreign, languageName, latestOnly, onFiles, percent, showIdeas } from "./dom.js";
import { boxes, groupEvidence, legend, linkEvidence, markedQuestion, placeLabels } from "./evidence.js";
import { ANY_PHOTO_QUESTIONS, SAMPLES, samplePhoto } from "./samples.js";

const PHOTO_SIDE = 1400;
const RUNNERS_UP = 3;
const EARLIER = 6;
const UNSURE = 0.4;

const form = byId("ask-form");
const image = byId("photo");
const opening = latestOnly(byId("stage"), byId("ask-problem"));
const asking = latestOnly(byId("ask"), byId("ask-problem"));
let installed = [];
let opened = Promise.resolve();
let photo;
let answers = [];

export function startAsk(languages) {
  installed = languages;
  linkEvidence(byId("ask"));
  onFiles(byId("ask-file"), takePhotos);
  onFiles(byId("ask-camera"), takePhotos);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    ask();
  });
  const button = (sample) =>
    el(
      "button",
      { "data-name": sample.name, onclick: () => openPhoto(() => samplePhoto(sample), sample) },
      el("img", { src: `samples/${sample.name}`, alt: sample.shows }),
    );
  fill(byId("samples"), SAMPLES.map(button)).firstChild.click();
}

export function takePhotos([file]) {
  openPhoto((signal) => shrink(file, PHOTO_SIDE, signal));
}

/** Show the JPEG file that `load` gives. If it fails, the present photo stays. */
export function openPhoto(load, sample) {
  opened = opening(async (signal) => {
    const file = await load(signal);
    signal.throwIfAborted();
    asking(() => {}); // A reply that is still on its way is about the last photo.
    [photo, answers] = [file, []];
    show(null);
    URL.revokeObjectURL(image.src);
    image.src = byId("glow").src = URL.createObjectURL(file);
    image.alt = sample?.shows ?? file.name;
    for (const button of byId("samples").children) button.ariaPressed = button.dataset.name === sample?.name;
    const ideas = (sample?.questions ?? ANY_PHOTO_QUESTIONS).filter(([lang]) => installed.includes(lang));
    showIdeas(byId("ask-ideas"), ideas, (question, lang) => {
      form.question.value = question;
      form.elements.lang.value = "";
      ask(lang);
    });
    await image.decode();
    byId("stage").style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    announce(`Photo: ${image.alt}`);
  });
}

async function ask(lang) {
  await opened;
  asking(async (signal) => {
    if (!photo) throw new Error("Choose a photo first.");
    const body = new FormData(form);
    body.set("image", photo);
    if (lang) body.set("lang", lang);
    const answer = await post("api/ask", body, signal).catch((error) => {
      if (!signal.aborted) show(null); // Or the last answer would pass for this question's.
      throw error;
    });
    answers = [answer, ...answers.filter(({ question }) => question !== answer.question)].slice(0, EARLIER + 1);
    show(answer);
  });
}

function show(answer) {
  const others = answers.filter((other) => other !== answer);
  fill(byId("earlier").querySelector("div"), others.map(earlierButton));
  byId("earlier").hidden = !others.length;
  byId("answer").hidden = !answer;
  if (!answer) return fill(byId("boxes"));

  const { language, confidence } = answer;
  const groups = groupEvidence(answer.evidence);
  const size = [image.naturalWidth, image.naturalHeight];
  const runnersUp = answer.alternatives.slice(0, RUNNERS_UP).map((other) => runnerUp(other, language));
  placeLabels(fill(byId("boxes"), boxes(groups, size, language)));
  fill(
    byId("answer"),
    el("p", { class: "question", lang: language, dir: "auto" }, markedQuestion(answer.question, groups)),
    el("p", { class: "understood" }, understood(answer)),
    el(
      "div",
      { class: "verdict" },
      el("p", { class: "best" }, inBothLanguages(answer, language)),
      el(
        "p",
        { class: confidence < UNSURE ? "ring unsure" : "ring", "--share": confidence },
        el("b", {}, percent(confidence)),
        el("small", {}, " sure"),
      ),
    ),
    runnersUp.length > 0 && el("ul", { class: "runners-up", "aria-label": "Runners-up" }, runnersUp),
    el(
      "div",
      { class: "found" },
      groups.length ? legend(groups, size, language) : el("span", { class: "hint" }, "Nothing to point at in the photo."),
    ),
  );
  announce(foreign(answer.answer, language), `, ${percent(confidence)} sure.`);
  byId("answer").scrollIntoView({ block: "nearest" });
}

function understood({ language, understood_as: english }) {
  const name = el("span", { class: "tag" }, languageName(language));
  return english && language !== "en" ? [name, " understood as ", el("q", {}, english)] : [name];
}

function inBothLanguages({ answer, answer_english: english }, language) {
  return english === answer ? [el("bdi", {}, answer)] : [foreign(answer, language), " ", el("small", {}, english)];
}

function runnerUp(other, language) {
  const { confidence } = other;
  return el("li", {}, el("span", {}, inBothLanguages(other, language)), bar(confidence), el("span", {}, percent(confidence)));
}

function earlierButton(answer) {
  const revisit = () => {
    show(answer);
    byId("answer").focus();
  };
  const { question, language } = answer;
  return el("button", { onclick: revisit }, foreign(question, language), " ", el("b", {}, foreign(answer.answer, language)));
}
