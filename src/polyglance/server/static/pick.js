// The Pick tab.

import { folderPhoto, post, shrink } from "./api.js";
import { announce, bar, byId, el, fill, foreign, languageName, latestOnly, onFiles, percent, showIdeas } from "./dom.js";
import { PHRASES, SAMPLES, samplePhoto } from "./samples.js";

const MAX_PHOTOS = 200;
const SIDE = 720;
const TOP = 24;
const SENSES_OPEN = { wide: 4, narrow: 1 }; // On a phone they push the photos down.
const SENDERS = 3;

const form = byId("pick-form");
const loading = latestOnly(byId("grid"), byId("pick-problem"));
const picking = latestOnly(byId("pick"), byId("pick-problem"));
let folder;
let askAbout;
let loaded;
// What is searched. `files` maps names to uploads, and is absent for the server's folder.
let source;

export function startPick(serverFolder, onAsk) {
  [folder, askAbout] = [serverFolder, onAsk];
  onFiles(byId("pick-files"), takePhotos);
  byId("pick-reset").textContent = folder.count ? "Back to the folder" : "Back to the samples";
  byId("pick-reset").addEventListener("click", () => {
    useDefault();
    byId("pick-files").focus();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    pick(new FormData(form));
  });
  useDefault();
}

const counted = (count) => `${count.toLocaleString("en")} photo${count === 1 ? "" : "s"}`;

function useDefault() {
  use(async () => {
    if (folder.count) return { title: `${counted(folder.count)} in the server's folder`, names: folder.first };
    const files = new Map((await Promise.all(SAMPLES.map(samplePhoto))).map((file) => [file.name, file]));
    return { title: "Sample photos", names: [...files.keys()], files, ideas: PHRASES };
  });
}

export function takePhotos(chosen) {
  use(async (signal) => {
    if (chosen.length > MAX_PHOTOS) {
      throw new Error(`That is ${counted(chosen.length)}, and the limit is ${MAX_PHOTOS}. Choose fewer.`);
    }
    const [small, skipped, waiting] = [[], [], chosen.entries()];
    let done = 0;
    const send = async () => {
      for (const [position, file] of waiting) {
        byId("pick-source").textContent = `Reading photos: ${done} of ${chosen.length}`;
        small[position] = await shrink(file, SIDE, signal).catch((error) => {
          if (![400, 413].includes(error.status)) throw error;
          skipped.push(error.message);
        });
        done += 1;
      }
    };
    await Promise.all(Array.from({ length: SENDERS }, send));
    const files = byUniqueName(small.filter(Boolean));
    if (!files.size) throw new Error(skipped[0]);
    return { title: `${counted(files.size)} of yours`, names: [...files.keys()], files, skipped, own: true };
  });
}

/** The names must come back from the server as they were sent, and a form would escape quotes and line breaks. */
function byUniqueName(files) {
  const named = new Map();
  for (const [position, file] of files.entries()) {
    let name = file.name.replace(/["\\\r\n]/g, "'");
    while (named.has(name)) name = `${name} (${position + 1})`;
    named.set(name, file);
  }
  return named;
}

function use(load) {
  loaded = loading(async (signal) => {
    const next = await load(signal).finally(() => (byId("pick-source").textContent = source?.title ?? ""));
    signal.throwIfAborted();
    source = next;
    byId("pick-source").textContent = source.title;
    byId("pick-reset").hidden = !source.own;
    showIdeas(byId("pick-ideas"), source.ideas ?? [], (phrase, lang) => {
      form.reset();
      form.phrase.value = phrase;
      const fields = new FormData(form);
      fields.set("lang", lang);
      pick(fields);
    });
    showUnranked();
    announce(source.title);
    if (form.phrase.value.trim()) pick(new FormData(form));
    else picking(() => {});
  });
}

function showUnranked() {
  byId("reading").hidden = true;
  showPhotos(source.names.map((image) => ({ image })), []);
}

/** With `sense`, the list of senses is left as it is, so that it does not move under the pointer or lose the focus. */
async function pick(fields, sense) {
  await loaded;
  picking(async (signal) => {
    const body = new FormData();
    for (const [name, value] of fields) if (value.trim() || name === "phrase") body.set(name, value);
    for (const [name, file] of source.files ?? []) body.append("images", file, name);
    body.set("top", TOP);
    if (sense) body.set("sense", sense);
    const result = await post("api/pick", body, signal).catch((error) => {
      if (!signal.aborted) showUnranked();
      throw error;
    });
    if (!sense) showReading(result, fields);
    showPhotos(result.ranking, result.skipped);
    announce(`Best match: ${result.ranking[0].image}, ${percent(result.ranking[0].probability)}.`);
  });
}

function showReading({ phrase, language, understood_as: english, word, gloss, senses, truncated }, fields) {
  const choices = senses.map(({ id, words, gloss: meaning, weight }, position) => {
    const radio = el("input", { type: "radio", name: "sense", onchange: () => pick(fields, id) });
    radio.checked = position === 0 && meaning === gloss;
    const text = el("span", {}, el("b", {}, words.slice(0, 3).join(", ")), " ", el("span", {}, meaning));
    return el("label", { class: "sense" }, radio, text, el("small", {}, percent(weight)));
  });
  const more = choices.splice(SENSES_OPEN[matchMedia("(max-width: 52rem)").matches ? "narrow" : "wide"]);
  const title = [gloss ? "The sense of " : "Choose a sense of ", el("q", {}, foreign(word ?? phrase, language))];
  fill(
    byId("reading"),
    el(
      "p",
      { class: "understood" },
      el("span", { class: "tag" }, languageName(language)),
      " ",
      foreign(phrase, language),
      english && [", understood as ", el("q", {}, english)],
    ),
    truncated && el("p", { class: "hint" }, "The text was longer than the model reads, so its end was cut."),
    gloss && !choices.length && el("p", { class: "hint" }, "Taken to mean ", el("q", {}, el("bdi", {}, gloss))),
    choices.length > 0 &&
      el(
        "fieldset",
        {},
        el("legend", {}, title),
        choices,
        more.length > 0 && el("details", {}, el("summary", {}, `${more.length} other sense${more.length > 1 ? "s" : ""}`), more),
      ),
  ).hidden = false;
}

function showPhotos(matches, skipped) {
  for (const image of byId("grid").querySelectorAll("img")) URL.revokeObjectURL(image.src);
  fill(byId("grid"), matches.map(tile)).classList.toggle("ranked", "probability" in matches[0]);
  fill(byId("skipped"), [...(source.skipped ?? []), ...skipped].map((why) => el("li", {}, `Left out: ${why}`)));
}

function tile({ image: name, probability }, position) {
  const { files } = source;
  const load = async () => (files ? files.get(name) : folderPhoto(name, SIDE));
  const image = el("img", { alt: "" });
  load().then(
    (file) => image.isConnected && (image.src = URL.createObjectURL(file)),
    () => (image.alt = "This photo cannot be shown."),
  );
  const ranked = probability !== undefined;
  const button = el(
    "button",
    { onclick: () => askAbout(load) },
    image,
    ranked && el("span", { class: "rank" }, `${position + 1}`),
    el("span", { class: "caption" }, el("bdi", { title: name }, name), " ", ranked && el("b", {}, percent(probability))),
    ranked && bar(probability),
    el("span", { class: "ask-about" }, "Ask about it"),
  );
  return el("li", {}, button);
}
