// Building the page. Text only ever enters as text nodes, so markup in a question or a file name stays text.

export const byId = (id) => document.getElementById(id);

/** An element. A key that starts with "on" adds a listener, and one that starts with "--" sets a CSS variable. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

/** Replace an element's children, passing over those that are absent. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

export const foreign = (text, lang) => el("bdi", { lang }, text);

export const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

export const bar = (share) => el("span", { class: "bar", "--share": share, "aria-hidden": true });

const englishNames = new Intl.DisplayNames("en", { type: "language" });

export function languageName(code) {
  try {
    return englishNames.of(code);
  } catch {
    return code; // A taught pack's code need not be a registered one.
  }
}

/** Tell a screen reader. */
export const announce = (...parts) => fill(byId("spoken"), ...parts);

/** Buttons for [language, text] examples. */
export function showIdeas(section, ideas, choose) {
  const chip = ([lang, text]) =>
    el("button", { class: "chip", title: languageName(lang), onclick: () => choose(text, lang) }, foreign(text, lang));
  fill(section.querySelector(".chips"), ideas.map(chip));
  section.hidden = !ideas.length;
}

export function onFiles(input, take) {
  input.addEventListener("change", () => {
    if (input.files.length) take([...input.files]);
    input.value = ""; // Or choosing the same file again would do nothing.
  });
}

/**
 * Gives a function that runs one task at a time. A new task aborts the last, so a slow reply never covers a newer one.
 * Meanwhile `area` is marked as working, and a failure is put into `problem`.
 */
export function latestOnly(area, problem) {
  let current;
  return async (task) => {
    current?.abort();
    const { signal } = (current = new AbortController());
    problem.textContent = "";
    area.classList.add("working");
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) problem.textContent = error.message;
    } finally {
      if (!signal.aborted) area.classList.remove("working");
    }
  };
}
