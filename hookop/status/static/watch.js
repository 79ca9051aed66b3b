// Following /v1/watch: the objects as last heard, and how far that can be trusted.

import { keyOf, partsOf } from "./address.js";
import { Refusal, request } from "./api.js";
import { now, setClock } from "./clock.js";

export const SILENCE_MS = 6000; // three heartbeats
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 4000;
const LASTING = [403, 404, 422];

export class Watch {
  objects = new Map();
  isLoaded = false; // it has had a whole list, however long ago
  isCurrent = false; // the open stream has sent one
  isStandby = false;
  heardAt = null;
  trouble = ""; // why there is no stream
  problem = ""; // why, as the stream says, its objects may be out of date
  clusterHeardAt = null;
  refusal = ""; // why nothing may be shown
  limitation = ""; // why there is only what a list says of the one object
  lastSeen = null; // the one object, after it has gone

  #key;
  #onChange;
  #running = null;
  #failures = 0;

  // Of all objects, or with a `key` of that one in full.
  constructor(onChange, key = "") {
    this.#onChange = onChange;
    this.#key = key;
  }

  start() {
    if (this.#running) return;
    this.#running = new AbortController();
    this.#failures = 0;
    this.#run(this.#running.signal);
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
    this.isCurrent = false;
  }

  async #run(stopped) {
    while (!stopped.aborted) {
      const silence = new Silence();
      try {
        const response = await this.#open(AbortSignal.any([stopped, silence.signal]));
        await this.#read(response, silence);
      } catch (error) {
        if (!stopped.aborted) this.#failed(error, silence.signal.aborted);
      } finally {
        silence.close();
      }
      if (stopped.aborted) return;
      this.isCurrent = false;
      this.#onChange();
      // Uneven, so that the tabs which a restart has cut off do not all list at once.
      const pause = Math.min(FIRST_PAUSE_MS * 2 ** this.#failures++, LONGEST_PAUSE_MS) * (1 - Math.random() / 4);
      await new Promise((resume) => setTimeout(resume, pause));
    }
  }

  async #open(signal) {
    const open = (query) => request(`v1/watch?${new URLSearchParams(query)}`, { signal });
    if (!this.#key) return open({});
    const { resource, namespace, name } = partsOf(this.#key);
    const kind = namespace ? { resource, namespace } : { resource };
    try {
      const response = await open({ ...kind, name });
      this.limitation = "";
      return response;
    } catch (refusal) {
      if (refusal.status !== 403) throw refusal;
      const response = await open(kind).catch((error) => Promise.reject(error.status === 403 ? refusal : error));
      this.limitation = refusal.message;
      return response;
    }
  }

  async #read(response, silence) {
    setClock(response.headers.get("Date"), { rough: true });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    const sent = new Set();
    let rest = "";
    for (;;) {
      const { done, value } = await reader.read();
      if (done) throw new Error("The stream was cut off.");
      silence.restart();
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        if (event.type === "end") {
          // The end of a stream that worked is routine. If the next does not work, that will say why.
          if (!this.isCurrent) this.trouble = event.problem ?? "The stream has ended.";
          return;
        }
        if (event.object) this.#takeObject(event, sent);
        else this.#takeSign(event, sent);
      }
      this.heardAt = now();
      this.#onChange();
    }
  }

  #takeObject({ type, object }, sent) {
    // The address may name the kind by any word that kubectl takes.
    if (this.#key && object.name !== partsOf(this.#key).name) return;
    const key = this.#key || keyOf(object);
    if (type === "deleted") return this.#drop(key);
    this.objects.set(key, object);
    if (!this.isCurrent) sent.add(key);
  }

  #takeSign(event, sent) {
    setClock(event.time);
    this.problem = event.problem ?? "";
    this.clusterHeardAt = Date.parse(event.heard);
    if (event.type === "synced") {
      for (const key of this.objects.keys()) if (!sent.has(key)) this.#drop(key);
      this.isLoaded = this.isCurrent = true;
      this.isStandby = !event.live;
      this.trouble = this.refusal = "";
    } else if (this.isCurrent) {
      this.#failures = 0; // not sooner, or a stream that ends as soon as it has listed would make a tight loop
    }
  }

  #drop(key) {
    if (this.#key) this.lastSeen = this.objects.get(key) ?? this.lastSeen;
    this.objects.delete(key);
  }

  #failed(error, wasSilent) {
    this.problem = this.trouble = this.refusal = "";
    if (LASTING.includes(error.status)) {
      this.refusal = error.message;
      this.objects.clear();
      this.lastSeen = null;
    } else if (error instanceof Refusal) {
      this.trouble = error.message;
    } else if (wasSilent && this.heardAt === null) {
      this.trouble = "The operator does not answer, or other windows use all six of the browser's connections to it.";
    } else {
      this.trouble = "The operator does not answer.";
    }
  }
}

// Aborts when nothing has come for too long. A frozen server closes no connection, and answers no new one.
class Silence extends AbortController {
  #timer;

  constructor() {
    super();
    this.restart();
  }

  restart() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.abort(), SILENCE_MS);
  }

  close() {
    clearTimeout(this.#timer);
    this.abort();
  }
}
