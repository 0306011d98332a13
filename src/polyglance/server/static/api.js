// Calling the server: the token, waiting when it is busy, and errors in words for people.

import { byId } from "./dom.js";

const MAX_REQUEST_BYTES = 50e6;
const BUSY_RETRIES = 3;
let tokenPrompt;

/** Move a token out of the address, where it would be bookmarked or shared, into this tab's storage. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

function askForToken() {
  const dialog = byId("token-dialog");
  const input = dialog.querySelector("input");
  tokenPrompt ??= new Promise((resolve) => {
    if (sessionStorage.getItem("token")) byId("token-title").textContent = "That token is not this server's";
    input.value = "";
    dialog.onclose = () => {
      sessionStorage.setItem("token", input.validity.valid ? input.value.trim() : "");
      tokenPrompt = undefined;
      resolve();
    };
    dialog.showModal();
  });
  return tokenPrompt;
}

function plainWords({ error, kind }) {
  if (kind !== "language") return error;
  const [cause] = error.split(". ");
  return `${cause}. Choose a language from the menu, or add a new one with “polyglance teach”.`;
}

async function call(path, options, retries = BUSY_RETRIES) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is still running, then try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    await askForToken();
    return call(path, options, retries);
  }
  if (response.status === 503 && retries) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
    return call(path, options, retries - 1);
  }
  const refusal = await response.json().catch(() => ({ error: `The server answered with error ${response.status}.` }));
  throw Object.assign(new Error(plainWords(refusal)), { status: response.status });
}

export const get = async (path) => (await call(path)).json();

export async function post(path, body, signal) {
  const result = await (await call(path, { method: "POST", body, signal })).json();
  signal.throwIfAborted();
  return result;
}

export async function fetchPhoto(path, name, options) {
  return new File([await (await call(path, options)).blob()], name, { type: "image/jpeg" });
}

export const folderPhoto = (name, side) => fetchPhoto(`api/photos/${encodeURIComponent(name)}?side=${side}`, name);

/**
 * A small upright JPEG of any photo. The page shows it and sends it in the original's place, so boxes line up however
 * the browser would have turned the original, HEIC works everywhere, and a follow-up uploads little.
 */
export async function shrink(file, side, signal) {
  if (file.size > MAX_REQUEST_BYTES) {
    throw Object.assign(new Error(`${file.name} is over the limit of 50 MB. Scale it down.`), { status: 413 });
  }
  const body = new FormData();
  body.append("image", file);
  return fetchPhoto(`api/preview?side=${side}`, file.name, { method: "POST", body, signal });
}
