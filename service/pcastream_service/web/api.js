// Requests to the service. Paths are relative, so the page works under any prefix.

import { byId } from "./dom.js";

let key = sessionStorage.getItem("pcastream-key");
let asking = null;

function askForKey() {
  asking ??= new Promise((resolve, reject) => {
    const dialog = byId("key-dialog");
    byId("key-error").textContent = key ? "That key was not accepted." : "";
    dialog.returnValue = byId("key").value = "";
    dialog.onclose = () => {
      asking = null;
      if (!dialog.returnValue) return reject(new Error("This server needs its API key. Try again to enter it."));
      sessionStorage.setItem("pcastream-key", (key = byId("key").value));
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

const address = (path, query) => new URL(`${path}?${new URLSearchParams(query)}`.replace(/\?$/, ""), document.baseURI);

export async function send(method, path, query = {}, { body, headers } = {}) {
  const sentKey = key;
  const authorization = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(address(path, query), { method, body, headers: { ...headers, ...authorization } }).catch(() => {
    throw new Error("The server did not answer. Check that it is running, and that any file is within its size limit.");
  });
  if (response.status === 401) {
    if (key === sentKey) await askForKey();
    return send(method, path, query, { body, headers });
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status} ${response.statusText}.`);
}

export const ask = async (...request) => (await send(...request)).json();

export async function finished(job, onProgress) {
  while (job.state === "queued" || job.state === "running") {
    onProgress(job);
    await new Promise((resolve) => setTimeout(resolve, 200));
    job = await ask("GET", `jobs/${job.job}`);
  }
  if (job.state !== "done") throw new Error(job.error?.detail ?? "The fit was cancelled.");
  return job.result;
}

const forShell = (text) => `'${String(text).replaceAll("'", "'\\''")}'`;

export function curlLine(method, path, query, file) {
  const words = ["curl"];
  if (key) words.push('-H "Authorization: Bearer $PCASTREAM_API_KEY"');
  // curl reads ; and , in a form's file name as its own syntax unless the name is in double quotes.
  if (file) words.push("-F", forShell(`file=@"${file.name.replace(/["\\]/g, "\\$&")}"`));
  else if (method !== "GET") words.push("-X", method);
  return [...words, forShell(address(path, query))].join(" ");
}

// The warnings that still hold after a refit, since they are about the rows and not the components.
const DATA_CODES = new Set([
  "columns_left_out", "rows_dropped", "totals_left_out", "values_filled", "land", "absent_chunks", "lines_skipped",
  "header_of_numbers", "signs_dropped", "dashes", "odd_row", "outside_valid_range", "valid_range_ignored",
  "header_or_title", "log_ignored", "labels_ignored", "unmapped_values",
]);

export const aboutTheData = (answer) =>
  (answer.notices ?? []).filter(({ code }) => DATA_CODES.has(code)).map(({ message }) => message);
