// The API reference, drawn from the server's own OpenAPI description.

import { byId, el, fill } from "./dom.js";

const EXAMPLES = { image: "@photo.jpg", question: "Welche Farbe hat das Auto?", phrase: "crane bird" };

const { paths, components } = await (await fetch("openapi.json")).json();
const nameOf = (schema) => schema.$ref.split("/").at(-1);

function typeOf(schema) {
  if (schema.$ref) return [el("a", { href: `#${nameOf(schema)}` }, nameOf(schema))];
  if (schema.anyOf) return schema.anyOf.flatMap((option, i) => [i ? " or " : "", ...typeOf(option)]);
  if (schema.prefixItems) return [`[${schema.prefixItems.map(({ type }) => type).join(", ")}]`];
  if (schema.items) return ["list of ", ...typeOf(schema.items)];
  return [schema.contentMediaType || schema.format === "binary" ? "file" : schema.type];
}

function table(fields, required = []) {
  const row = ([name, schema]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, el("code", {}, name), required.includes(name) && el("small", {}, " required")),
      el("td", {}, typeOf(schema)),
      el("td", {}, schema.description),
    );
  return fields.length > 0 && el("table", {}, el("tbody", {}, fields.map(row)));
}

function route(path, method, { description, parameters = [], requestBody, responses }) {
  const form = requestBody && components.schemas[nameOf(Object.values(requestBody.content)[0].schema)];
  const fields = [...Object.entries(form?.properties ?? {}), ...parameters.map(({ name, schema }) => [name, schema])];
  const flags = (form?.required ?? []).map((name) => ` -F '${name}=${EXAMPLES[name]}'`).join("");
  const { schema } = Object.values(responses[200].content)[0];
  const url = new URL(`.${path.replace("{name}", "NAME")}`, location.href);
  return el(
    "section",
    { class: "card" },
    el("h2", {}, el("span", { class: "tag" }, method.toUpperCase()), " ", el("code", {}, path)),
    el("p", {}, description, " Returns ", schema ? typeOf(schema) : "a JPEG", "."),
    table(fields, form?.required),
    el("pre", {}, `curl ${url}${flags}${schema ? "" : " -o small.jpg"}`),
  );
}

function object([name, { description, properties }]) {
  const parts = [el("h3", {}, name), el("p", {}, description), table(Object.entries(properties))];
  return el("section", { class: "card", id: name }, parts);
}

const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => route(path, method, operation)),
);
fill(byId("routes"), routes);
fill(byId("objects"), Object.entries(components.schemas).filter(([name]) => !name.endsWith("Form")).map(object));
