// An answer's evidence, shown three ways in one colour: words in the question, boxes on the photo, and a legend.

import { el, foreign, percent } from "./dom.js";

// The colours that `polyglance ask --draw` uses.
const COLOURS = ["#ffb000", "#3ec1ff", "#ff6b9a", "#52d273", "#c49bff", "#ff7d45"];

/** The boxes of each run of words, in the question's order. */
export function groupEvidence(evidence) {
  const groups = new Map();
  for (const { phrase, span, box, score } of evidence) {
    if (!groups.has(`${span}`)) groups.set(`${span}`, { phrase, span, score, boxes: [] });
    groups.get(`${span}`).boxes.push(box);
  }
  return [...groups.values()]
    .sort((a, b) => a.span[0] - b.span[0])
    .map((group, index) => ({ ...group, index, colour: COLOURS[index % COLOURS.length] }));
}

/**
 * Cut text into runs that each lie in the same spans. Spans count code points, where JavaScript counts UTF-16 units.
 * A cut never falls inside a grapheme, which would tear a vowel sign from its letter or an emoji in two.
 */
function runs(text, groups) {
  const found = [];
  let start = 0;
  for (const { segment } of new Intl.Segmenter().segment(text)) {
    const end = start + [...segment].length;
    const within = groups.filter(({ span }) => span[0] < end && start < span[1]);
    const key = within.map(({ index }) => index).join(" ");
    if (found.at(-1)?.key === key) found.at(-1).text += segment;
    else found.push({ key, within, text: segment });
    start = end;
  }
  return found;
}

const spanLength = ({ span }) => span[1] - span[0];

export function markedQuestion(question, groups) {
  return runs(question, groups).map(({ key, within, text }) => {
    const [narrowest] = within.sort((a, b) => spanLength(a) - spanLength(b));
    return narrowest ? el("mark", { "data-groups": key, "--colour": narrowest.colour }, text) : text;
  });
}

const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);

/** Large boxes come first, so that the small ones inside them can still be pointed at. */
export function boxes(groups, [width, height], lang) {
  return groups
    .flatMap((group) => group.boxes.map((box) => ({ group, box })))
    .sort((a, b) => area(b.box) - area(a.box))
    .map(({ group, box: [x0, y0, x1, y1] }) => {
      const place = { "--x": x0 / width, "--y": y0 / height, "--w": (x1 - x0) / width, "--h": (y1 - y0) / height };
      const attributes = { class: "box", "data-groups": group.index, "--colour": group.colour, ...place };
      return el("div", attributes, el("span", {}, foreign(group.phrase, lang)));
    });
}

const LABEL_PLACES = ["above", "top left", "top right", "bottom left", "bottom right"];

/** Put each label at the first place on its box where it is on the photo and covers no other. Small boxes go first. */
export function placeLabels(layer) {
  const photo = layer.parentElement.getBoundingClientRect();
  const taken = [];
  const isFree = (a) =>
    a.top > photo.top && a.left > photo.left && a.right < photo.right &&
    taken.every((b) => a.right < b.left || b.right < a.left || a.bottom < b.top || b.bottom < a.top);
  for (const label of [...layer.querySelectorAll("span")].reverse()) {
    const at = (place) => {
      label.className = place;
      return label.getBoundingClientRect();
    };
    taken.push(at(LABEL_PLACES.find((place) => isFree(at(place))) ?? "top left"));
  }
}

function placeInWords([x0, y0, x1, y1], [width, height]) {
  const third = (middle, names) => names[Math.min(2, Math.floor(3 * middle))];
  const row = third((y0 + y1) / 2 / height, ["top", "", "bottom"]);
  return `${row} ${third((x0 + x1) / 2 / width, ["left", "centre", "right"])}`.trim();
}

/** The way to the boxes for a keyboard, and their description for a screen reader. */
export function legend(groups, size, lang) {
  return groups.map(({ phrase, score, boxes, index, colour }) =>
    el(
      "button",
      { class: "chip key", "data-groups": index, "--colour": colour },
      foreign(phrase, lang),
      el("small", {}, `${boxes.length > 1 ? `×${boxes.length} · ` : ""}${percent(score)}`),
      el("span", { class: "unseen" }, `, in the photo's ${boxes.map((box) => placeInWords(box, size)).join(" and ")}`),
    ),
  );
}

/** Pointing at, tapping or focusing any of the three lights the other two. */
export function linkEvidence(root) {
  const groupsOf = (element) => element?.closest("[data-groups]")?.dataset.groups.split(" ") ?? [];
  const light = (target) => {
    const lit = groupsOf(target);
    for (const element of root.querySelectorAll("[data-groups]")) {
      const on = groupsOf(element).some((group) => lit.includes(group));
      element.classList.toggle("lit", on);
      element.classList.toggle("dimmed", !on && lit.length > 0);
    }
  };
  for (const type of ["pointerover", "focusin"]) root.addEventListener(type, (event) => light(event.target));
  root.addEventListener("focusout", () => light(null));
  root.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && light(null));
}
