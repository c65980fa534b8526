// The model on show, with what the cards have fetched and chosen for it.

import { access, ask, send } from "./api.js";
import { percent } from "./format.js";
import { DRAFT } from "./models.js";

const MOST_AXES = 50;

export class View {
  state; // the address
  model; // from GET /page/model
  scree;
  newRows = null; // from POST /page/overview
  hiddenGroups = new Set(); // of the score plot
  #answers = new Map();

  // `signal` is aborted when another model takes this one's place.
  static async load(state, signal) {
    const view = Object.assign(new View(), { state, signal });
    [view.model, view.scree] = await Promise.all([view.get("page/model"), view.get("scree")]);
    return view;
  }

  get id() {
    return this.state.model;
  }

  // Null unless the name in the address points at this model.
  get savedAs() {
    const { name } = this.state;
    return name !== DRAFT && this.model.names.includes(name) ? name : null;
  }

  // The name if it still points here, or else the id. One model may have other colours under each of its names.
  async handle() {
    const { names } = await ask("GET", "page/model", { model: this.id }, { signal: this.signal });
    return names.includes(this.state.name) ? this.state.name : this.id;
  }

  // The number of components that the plots offer.
  get axes() {
    return Math.min(this.model.k, MOST_AXES);
  }

  // A component that the address names, from 1.
  chosen(key, otherwise = 1) {
    const number = Number(this.state[key] ?? otherwise);
    return Number.isInteger(number) && number >= 1 && number <= this.axes ? number : Math.min(otherwise, this.axes);
  }

  axisName = (number) => `PC${number}`;
  axisTitle = (number, shares) => `${this.axisName(number)} (${percent(shares[number - 1])})`;
  axisChoices = () => Array.from({ length: this.axes }, (_, i) => [i + 1, this.axisName(i + 1)]);

  // Each answer is fetched once.
  get(path, query = {}, read = "json") {
    const key = JSON.stringify([path, query]);
    if (!this.#answers.has(key)) {
      const answer = send("GET", path, { model: this.id, ...query }, { signal: this.signal }).then((response) => response[read]());
      answer.catch(() => this.#answers.delete(key));
      this.#answers.set(key, answer);
    }
    return this.#answers.get(key);
  }

  // What names the model where its sample is wanted.
  get sampled() {
    return { model: this.model.names.includes(this.state.name) ? this.state.name : this.id };
  }

  // Null for a read key, and for a model that has no rows.
  async sample() {
    if (!access.data) return null;
    try {
      const query = { k: this.axes }, found = await this.get("sample", { ...query, ...this.sampled });
      return found.model === this.id ? found : await this.get("sample", query);
    } catch (error) {
      if (error.code === "invalid_input") return null;
      throw error;
    }
  }
}
