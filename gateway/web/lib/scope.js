// How parts of the page hear of changes, and the lifetime that ends their listeners, timers and requests together.

/**
 * `route`: the address. `live`: anything from the feed. `alerts`: an alert. `link`: the connection's state.
 * `resumed`: the feed is back. `plant`: what the page's moment shows. `tally`: a hidden tab's alerts.
 * `catalog`: a sensor's row. `rules`: a rule or an override. `query`: the SQL statement's answer.
 * `outgrown`: the view asks to be made afresh.
 * @typedef {"route" | "query" | "outgrown" | "live" | "catalog" | "rules" | "alerts" | "link" | "resumed" | "plant" | "tally" | "theme" | "unauthorized"} Topic
 */

const bus = new EventTarget();

/** @param {Topic} topic */
export function announce(topic) {
  bus.dispatchEvent(new Event(topic));
}

export class Scope {
  #controller = new AbortController();
  signal = this.#controller.signal;

  /** @param {Topic[]} topics @param {() => unknown} listener */
  on(topics, listener) {
    for (const topic of topics) bus.addEventListener(topic, () => listener(), { signal: this.signal });
  }

  /** Runs now, and again on each of the topics. @param {Topic[]} topics @param {() => unknown} listener */
  watch(topics, listener) {
    this.on(topics, listener);
    listener();
  }

  /** Rests while the page is hidden. @param {number} intervalMs @param {() => unknown} work */
  every(intervalMs, work) {
    const timer = setInterval(() => document.hidden || work(), intervalMs);
    this.onEnd(() => clearInterval(timer));
  }

  /** @param {() => unknown} cleanup */
  onEnd(cleanup) {
    this.signal.addEventListener("abort", cleanup);
  }

  child() {
    const child = new Scope();
    this.signal.addEventListener("abort", () => child.end(), { signal: child.signal });
    return child;
  }

  /** Makes children one after another: each ends the one before it. */
  succession() {
    /** @type {Scope | undefined} */
    let last;
    return () => {
      last?.end();
      return (last = this.child());
    };
  }

  end() {
    this.#controller.abort();
  }
}

/** Lasts as long as the page. */
export const page = new Scope();

/** Runs `work` at once, and then no more often than the interval. The last call is never dropped.
 * @param {number} intervalMs @param {() => unknown} work */
export function throttled(intervalMs, work) {
  let [resting, asked] = [false, false];
  const run = () => {
    if (resting) return void (asked = true);
    [resting, asked] = [true, false];
    setTimeout(() => {
      resting = false;
      if (asked) run();
    }, intervalMs);
    work();
  };
  return run;
}
