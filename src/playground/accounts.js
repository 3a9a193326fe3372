// The caller's own accounts at MCP servers: connecting one from a pause, and the screen that lists them.

import { describe, isRefusal, leavesDoubt, patiently } from "./api.js";
import { holdDecisions } from "./clicks.js";
import { alertBox, button, element, facts, say, time } from "./dom.js";
import { keep, recall } from "./kept.js";
import { currentPlace, setPlace } from "./place.js";

/** @typedef {{ server: string, connectedAt: string, scopes: string[] }} Connection */
/** @typedef {{ server: string, code?: string, state?: string }} Callback It has no code if the gateway has finished by itself. */

/** The gateway's callback page speaks here, since the provider's window is given no opener. */
const channel = new BroadcastChannel("agui-connection");

/**
 * Where the playground is a server's `return_url`, it hands the code on to the tab that opened the link.
 * @returns {boolean} Whether that is what this page was opened for.
 */
export function passOnCallback() {
  const { server, code, state } = Object.fromEntries(currentPlace());
  if (!server || !code || !state) return false;
  setPlace({});
  channel.postMessage({ type: "agui-connection", server, code, state });
  return true;
}

export class Accounts {
  /**
   * What to tell when the sign-in at a link is over. It gets the problem, or nothing.
   * @type {Map<string, (problem: string) => void>}
   */
  #waiting = new Map();
  #api;
  #onAny;

  /**
   * @param {import("./api.js").Api} api
   * @param {() => void} onAny Called once the caller is known to have an account.
   */
  constructor(api, onAny) {
    this.#api = api;
    this.#onAny = onAny;
    channel.addEventListener("message", ({ data }) => this.#finish(data));
    this.#list().catch(() => {});
  }

  /**
   * @param {string} url
   * @param {(problem: string) => void} onEnd
   */
  expect(url, onEnd) {
    this.#waiting.set(url, onEnd);
  }

  /**
   * @param {string} server
   * @param {string} url
   */
  begin(server, url) {
    if (!/^https?:\/\//i.test(url)) return;
    keep("connecting", { server, url });
    open(url, "_blank", "noopener,noreferrer");
  }

  /**
   * Every tab hears a callback. Only the one that opened its link may use the code, which is good once.
   * @param {Callback} callback
   */
  async #finish({ server, code, state }) {
    const begun = recall("connecting");
    if (begun?.server !== server || (code && new URL(begun.url).searchParams.get("state") !== state)) return;
    keep("connecting", undefined);
    let problem = "";
    try {
      if (code) await this.#api.call("POST", `v1/connections/${encodeURIComponent(server)}`, { code, state });
      this.#onAny();
    } catch (error) {
      const isConnected = leavesDoubt(error) && (await patiently(() => this.#list()).catch(() => [])).some((known) => known.server === server);
      if (!isConnected) problem = `Not connected. ${describe(error)}`;
    }
    this.#waiting.get(begun.url)?.(problem);
  }

  /** @returns {Promise<Connection[]>} */
  async #list() {
    const { connections } = await this.#api.get("v1/connections");
    if (connections.length > 0) this.#onAny();
    return connections;
  }

  /** @returns {HTMLElement[]} */
  screen() {
    const [list, alert, note] = [element("div", "accounts"), alertBox(), element("p", "empty", "Loading…")];
    const onOutage = (/** @type {unknown} */ error) => {
      if (!list.isConnected) throw error;
      say(alert, `${describe(error)} Trying again…`);
    };
    patiently(() => this.#list(), onOutage).then((connections) => {
      say(alert, "");
      say(note, connections.length > 0 ? "" : "You have no account connected. An agent asks for one when a tool needs it.");
      list.replaceChildren(...connections.map((connection) => this.#row(connection, alert)));
      holdDecisions(list);
    }, (error) => say(alert, describe(error)));
    return [alert, list, note];
  }

  /**
   * @param {Connection} connection
   * @param {HTMLElement} alert
   * @returns {HTMLElement}
   */
  #row({ server, connectedAt, scopes }, alert) {
    const end = button("Disconnect", "", async () => {
      say(alert, "");
      try {
        await this.#api.call("DELETE", `v1/connections/${encodeURIComponent(server)}`);
      } catch (error) {
        const isGone = isRefusal(error, 404) || (await this.#list().then((left) => !left.some((known) => known.server === server), () => false));
        if (!isGone) return say(alert, `${server} may still be connected. ${describe(error)}`);
      }
      end.replaceWith(Object.assign(element("strong", "outcome", "Disconnected"), { role: "status" }));
    });
    const about = facts([["Server", server], ["Connected", time(connectedAt)], ["Scopes", scopes.join(", ")]]);
    return element("div", "card account", about, element("fieldset", "controls", end));
  }
}
