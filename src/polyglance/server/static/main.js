// What the two tabs share: switching between them, languages, and photos that are dropped or pasted.

import { get, takeToken } from "./api.js";
import * as ask from "./ask.js";
import { byId, el } from "./dom.js";
import * as pick from "./pick.js";

const TABS = { ask, pick };
let current;

function showTab(name) {
  current = name;
  for (const each of Object.keys(TABS)) {
    byId(each).hidden = each !== name;
    byId(`${each}-tab`).ariaSelected = each === name;
    byId(`${each}-tab`).tabIndex = each === name ? 0 : -1;
  }
}

function goTo(name) {
  history.replaceState(null, "", `#${name}`);
  showTab(name);
}

function startTabs() {
  const follow = () => showTab(location.hash === "#pick" ? "pick" : "ask");
  addEventListener("hashchange", follow);
  follow();
  for (const name of Object.keys(TABS)) {
    byId(`${name}-tab`).addEventListener("click", () => goTo(name));
    byId(`${name}-tab`).addEventListener("keydown", ({ key }) => {
      if (key !== "ArrowLeft" && key !== "ArrowRight") return;
      goTo(name === "ask" ? "pick" : "ask");
      byId(`${current}-tab`).focus();
    });
  }
  for (const button of document.querySelectorAll("[aria-expanded]")) {
    const options = byId(button.getAttribute("aria-controls"));
    button.addEventListener("click", () => {
      options.hidden = !options.hidden;
      button.ariaExpanded = !options.hidden;
      // An option that is out of sight must not go on shaping the results.
      for (const field of options.querySelectorAll("input, textarea")) field.disabled = options.hidden;
    });
  }
}

function acceptPhotos() {
  const take = (event, files) => {
    if (!files.length) return;
    event.preventDefault();
    TABS[current].takePhotos([...files]);
  };
  addEventListener("paste", (event) => take(event, event.clipboardData.files));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop").hidden = false;
  });
  byId("drop").addEventListener("dragleave", () => (byId("drop").hidden = true));
  addEventListener("drop", (event) => {
    byId("drop").hidden = true;
    take(event, event.dataTransfer.files);
  });
}

function listLanguages(form, languages) {
  const names = new Map(languages.map(({ code, name }) => [code, name]));
  form.elements.lang.append(...[...names].map(([code, name]) => el("option", { value: code, lang: code }, name)));
  return [...names.keys()];
}

takeToken();
startTabs();
try {
  const [languages, folder] = await Promise.all([get("api/languages"), get("api/photos")]);
  ask.startAsk(listLanguages(byId("ask-form"), languages.filter(({ task }) => task === "ask")));
  listLanguages(byId("pick-form"), languages);
  pick.startPick(folder, (load) => {
    goTo("ask");
    ask.openPhoto(load);
    byId("ask-form").question.focus();
  });
  acceptPhotos();
} catch (error) {
  byId("page-problem").textContent = error.message;
}
