// The gateway's HTTP API. URLs are relative, so the page also works under a proxy's path prefix.

import { parse, stringify } from "./json.js";

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {{ id: string, name?: string, description?: string, capabilities: Record<string, any> }} Agent */
/** @typedef {{ agents: Agent[], defaultAgent?: string, caller: string, operator: boolean, approver: boolean }} Listing */
/** @typedef {{ durationMs: number, firstOutputMs: number | null, tokens: number | null }} Figures */
/** @typedef {{ id: string, requestId: string, outcome?: string, reason?: string, message?: string, finishReason?: string, figures: Figures | null }} LastRun */
/** @typedef {{ event: AgUiEvent, id: string }} Frame */
/**
 * @typedef {object} Thread
 * @property {string} id
 * @property {string | null} name
 * @property {string} preview
 * @property {string} agentId
 * @property {string} status
 * @property {string} updatedAt
 * @property {string[]} [pendingToolCallIds]
 * @property {import("./conversation.js").Interrupt[]} [interrupts]
 * @property {{ id: string, tool: string, approver: string }[]} [approvals]
 * @property {string[]} [queuedRunIds]
 * @property {LastRun | null} [lastRun]
 * @property {string} [caller] Its owner, whom only an operator is told.
 */
/** @typedef {"ran" | "queued" | "absent" | "no thread"} Fate What has become of a request for a run. */

const RETRY_MS = 700;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{ code?: string, message: string }} error Only the gateway's own have a code.
   */
  constructor(status, { code, message }) {
    super(`HTTP ${status}: ${message}`);
    this.status = status;
    this.code = code;
  }
}

/** The request or its answer was lost, so the gateway may or may not have acted. */
export class Unreachable extends Error {
  constructor() {
    super("The gateway cannot be reached.");
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {unknown} error
 * @param {...number} statuses
 * @returns {boolean}
 */
export function isRefusal(error, ...statuses) {
  return error instanceof Refusal && statuses.includes(error.status);
}

/**
 * @param {unknown} error
 * @returns {boolean} Whether asking again later may help.
 */
export function mayPass(error) {
  return error instanceof Refusal ? error.status >= 500 || error.status === 429 : error instanceof Unreachable;
}

/**
 * @param {unknown} error
 * @returns {boolean} Whether the request may have been carried out all the same.
 */
export function leavesDoubt(error) {
  return error instanceof Refusal ? error.status >= 500 : error instanceof Unreachable;
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
export function pause(milliseconds = RETRY_MS) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Repeats a read for as long as an outage lasts.
 * @template T
 * @param {() => Promise<T>} read
 * @param {(error: unknown) => void} onFailure It may throw, to give up.
 * @returns {Promise<T>}
 */
export async function patiently(read, onFailure = () => {}) {
  for (let failures = 1; ; failures++) {
    try {
      return await read();
    } catch (error) {
      if (!mayPass(error)) throw error;
      onFailure(error);
      await pause(Math.min(failures, 5) * RETRY_MS);
    }
  }
}

export class Api {
  #token;

  /** @param {string} token */
  constructor(token) {
    this.#token = token;
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} query Empty values are left out.
   * @returns {Promise<any>}
   */
  get(path, query = {}) {
    return this.call("GET", withQuery(path, query));
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [content] A form, or else JSON.
   * @returns {Promise<any>}
   */
  async call(method, path, content) {
    const text = await (await this.#request(method, path, content)).text().catch(lost);
    return text ? parse(text) : undefined;
  }

  /**
   * Every page of a list.
   * @param {string} path
   * @param {Record<string, string>} query
   * @returns {AsyncGenerator<any>}
   */
  async *pages(path, query) {
    for (let cursor = ""; cursor !== null; ) {
      const page = await this.get(path, { ...query, cursor });
      yield page;
      cursor = page.nextCursor;
    }
  }

  /**
   * @param {File} file
   * @returns {Promise<string>} The upload's id.
   */
  async upload(file) {
    const form = new FormData();
    form.set("file", file);
    return (await this.call("POST", "v1/files/upload", form)).file_id;
  }

  /**
   * @param {string} id
   * @returns {Promise<Blob>}
   */
  async download(id) {
    return (await this.#request("GET", `v1/files/${encodeURIComponent(id)}`)).blob().catch(lost);
  }

  /**
   * Asks the store, and waits out an outage.
   * @param {string} threadId
   * @param {string} runId
   * @returns {Promise<Fate>}
   */
  async fateOf(threadId, runId) {
    try {
      /** @type {Thread} */
      const { lastRun, queuedRunIds } = await patiently(() => this.get(threadPath(threadId)));
      if (lastRun?.id === runId) return "ran";
      if (queuedRunIds?.includes(runId)) return "queued";
      /** @type {{ runs: { id: string }[] }} */
      const { runs } = await patiently(() => this.get(`${threadPath(threadId)}/runs`, { limit: "200" }));
      return runs.some(({ id }) => id === runId) ? "ran" : "absent";
    } catch (error) {
      if (isRefusal(error, 404)) return "no thread";
      throw error;
    }
  }

  /**
   * Starts a run that goes on if the page is closed.
   * @param {string} agentId
   * @param {Record<string, string>} query
   * @param {object} input
   * @param {AbortSignal} signal
   * @returns {Promise<AsyncGenerator<Frame>>}
   */
  async run(agentId, query, input, signal) {
    const path = withQuery(`v1/ag-ui/${encodeURIComponent(agentId)}`, { detach: "true", ...query });
    return readFrames(await this.#request("POST", path, { ...input, protocolVersion: "1.0" }, { signal }));
  }

  /**
   * What followed an event; or else a thread's snapshots, and then its live run if it has one.
   * @param {string} id
   * @param {string} lastEventId
   * @param {AbortSignal} signal
   * @returns {Promise<AsyncGenerator<Frame>>}
   */
  async attach(id, lastEventId, signal) {
    const path = `${threadPath(id)}/events?protocolVersion=1.0`;
    return readFrames(await this.#request("GET", path, undefined, { signal, headers: lastEventId ? { "last-event-id": lastEventId } : {} }));
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [content]
   * @param {RequestInit} [options]
   * @returns {Promise<Response>}
   */
  async #request(method, path, content, options = {}) {
    if (/[^ -~]/.test(this.#token)) throw new Error("The token has characters that no token has. Paste it again.");
    const headers = new Headers(options.headers);
    if (this.#token) headers.set("authorization", `Bearer ${this.#token}`);
    if (content && !(content instanceof FormData)) headers.set("content-type", "application/json");
    const body = !content || content instanceof FormData ? content : stringify(content);
    const response = await fetch(path, { ...options, method, headers, body }).catch(lost);
    if (response.ok) return response;
    // A proxy in front of the gateway may refuse with a body of its own.
    const refusal = await response.json().catch(() => undefined);
    throw new Refusal(response.status, refusal?.error?.message ? refusal.error : { message: response.statusText });
  }
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function lost(error) {
  throw error instanceof TypeError ? new Unreachable() : error;
}

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @returns {string}
 */
function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size > 0 ? `${path}?${given}` : path;
}

/**
 * @param {string} id
 * @returns {string}
 */
export function threadPath(id) {
  return `v1/threads/${encodeURIComponent(id)}`;
}

/**
 * @param {string} id
 * @returns {string}
 */
export function operatorsThreadPath(id) {
  return `v1/admin/threads/${encodeURIComponent(id)}`;
}

/**
 * The gateway ends lines with LF, and writes an event's data on one.
 * @param {Response} response
 * @returns {AsyncGenerator<Frame>}
 */
async function* readFrames(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, data, id] = ["", "", ""];
  for (let chunk = await reader.read().catch(lost); !chunk.done; chunk = await reader.read().catch(lost)) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("id:")) id = line.slice("id:".length).trim();
      if (line.startsWith("data:")) data = line.slice("data:".length);
      if (line !== "" || !data) continue;
      yield { event: parse(data), id };
      data = "";
    }
  }
}
