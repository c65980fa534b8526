// What the page saves to the user's disk.

import { askAbout, send, sendData } from "./api.js";
import { save } from "./dom.js";

const fileName = (view, what) => `${view.savedAs ?? view.id}${what}`;

export async function downloadAnswer(view, what, path, query, headers) {
  save(await (await send("GET", path, query, { headers })).blob(), fileName(view, what));
}

// The results of every row of `data`, as CSV.
export async function downloadRows(view, what, data, query) {
  const response = await sendData("page/scores", data, query);
  const whole = await response.blob().catch(async () => {
    await askAbout("page/overview", data, query); // reads the same rows, and so meets and names any fault in them
    throw new Error("The download broke off, so nothing was saved. Try again, or use POST /project/bulk.");
  });
  save(whole, fileName(view, what));
}
