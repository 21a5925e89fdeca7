// Keeping what is shown up to date.

const REFRESH_MS = 2000;
/** After a slow refresh, the server gets this many times as long to rest. */
const [REST_FACTOR, REST_MAX_MS] = [9, 15_000];

/** @type {Set<Refreshers>} */
const running = new Set();

/** Runs every refresher now. */
export const refresh = () => void dispatchEvent(new Event("refresh"));

/** The refreshers of the frame, or those of one page. */
export class Refreshers {
  /** @type {{ run(): void, restsUntil: number, problem?: Error }[]} */
  #all = [];
  #report;

  /** @param {() => void} report Is called after each refresh. */
  constructor(report) {
    this.#report = report;
    running.add(this);
  }

  /** Why some of it is not up to date. */
  get problem() {
    return this.#all.find((it) => it.problem)?.problem;
  }

  /** It has one run at a time, and one more afterwards if it was asked for meanwhile. @param {() => Promise<void>} update */
  add(update) {
    let isStale = false;
    const run = async () => {
      if (refresher.restsUntil === Infinity) return void (isStale = true);
      const start = Date.now();
      [refresher.restsUntil, isStale] = [Infinity, false];
      refresher.problem = await update().then(
        () => undefined,
        (error) => error,
      );
      const rest = Math.min((Date.now() - start) * REST_FACTOR, REST_MAX_MS);
      refresher.restsUntil = refresher.problem ? 0 : Date.now() + rest;
      if (!running.has(this)) return;
      this.#report();
      if (isStale) run();
    };
    /** @type {{ run(): void, restsUntil: number, problem?: Error }} */
    const refresher = { run, restsUntil: 0 };
    this.#all.push(refresher);
    run();
  }

  /** @param {number} time Those that rest beyond it are left out. */
  run(time) {
    this.#all.forEach((it) => it.restsUntil <= time && it.run());
  }

  stop() {
    running.delete(this);
  }
}

addEventListener("refresh", () => running.forEach((it) => it.run(Infinity)));
addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || running.forEach((it) => it.run(Date.now())), REFRESH_MS);
