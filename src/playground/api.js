// The gateway's HTTP API. URLs are relative, so the page also works under a proxy's path prefix.

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {{ id: string, name?: string, description?: string, capabilities: Record<string, any> }} Agent */
/** @typedef {{ agents: Agent[], defaultAgent?: string, caller: string, operator: boolean }} Listing */
/** @typedef {{ durationMs: number, firstOutputMs: number | null, tokens: number | null }} Figures */
/** @typedef {{ id: string, requestId: string, outcome?: string, message?: string, finishReason?: string, figures: Figures | null }} LastRun */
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
 * @property {LastRun | null} [lastRun]
 */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(`HTTP ${status}: ${reason}`);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function describe(error) {
  if (error instanceof TypeError) return "The gateway cannot be reached.";
  return error instanceof Error ? error.message : String(error);
}

export class Api {
  token = "";

  /** @returns {Promise<Listing>} */
  agents() {
    return this.get("v1/agents");
  }

  /** @returns {Promise<string>} The token of a new visitor. */
  async visitor() {
    return (await (await this.#request("POST", "v1/visitors")).json()).token;
  }

  /**
   * @param {number} limit
   * @param {string} cursor Empty for the first page.
   * @returns {Promise<{ threads: Thread[], nextCursor: string | null }>}
   */
  threads(limit, cursor) {
    return this.get("v1/threads", { limit: String(limit), cursor });
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} query Empty values are left out.
   * @returns {Promise<any>}
   */
  async get(path, query = {}) {
    const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
    return (await this.#request("GET", given.size > 0 ? `${path}?${given}` : path)).json();
  }

  /**
   * @param {string[]} texts
   * @returns {Promise<(string | null)[]>}
   */
  async markdown(texts) {
    return (await (await this.#request("POST", "playground/render/markdown", { texts })).json()).html;
  }

  /**
   * @param {File} file
   * @returns {Promise<string>} The upload's id.
   */
  async upload(file) {
    const form = new FormData();
    form.set("file", file);
    return (await (await this.#request("POST", "v1/files/upload", form)).json()).file_id;
  }

  /**
   * @param {string} id
   * @returns {Promise<Thread>}
   */
  thread(id) {
    return this.get(threadPath(id));
  }

  /**
   * @param {string} id
   * @param {string} name
   */
  async rename(id, name) {
    await this.#request("PATCH", threadPath(id), { name });
  }

  /** @param {string} id */
  async delete(id) {
    await this.#request("DELETE", threadPath(id));
  }

  /** @param {string} id */
  async cancel(id) {
    await this.#request("POST", `${threadPath(id)}/cancel`);
  }

  /**
   * Starts a run that goes on if the page is closed.
   * @param {string} agentId
   * @param {object} input
   * @param {AbortSignal} signal
   * @returns {Promise<AsyncGenerator<Frame>>}
   */
  async run(agentId, input, signal) {
    const path = `v1/ag-ui/${encodeURIComponent(agentId)}?detach=true`;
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
   * @param {object} [content] A form, or else JSON.
   * @param {RequestInit} [options]
   * @returns {Promise<Response>}
   */
  async #request(method, path, content, options = {}) {
    if (/[^ -~]/.test(this.token)) throw new Error("The token has characters that no token has. Paste it again.");
    const headers = new Headers(options.headers);
    if (this.token) headers.set("authorization", `Bearer ${this.token}`);
    if (content && !(content instanceof FormData)) headers.set("content-type", "application/json");
    const body = content instanceof FormData ? content : JSON.stringify(content);
    const response = await fetch(path, { ...options, method, headers, body });
    if (response.ok) return response;
    // A proxy in front of the gateway may refuse with a body of its own.
    const refusal = await response.json().catch(() => undefined);
    throw new Refusal(response.status, refusal?.error?.message ?? response.statusText);
  }
}

/**
 * @param {string} id
 * @returns {string}
 */
function threadPath(id) {
  return `v1/threads/${encodeURIComponent(id)}`;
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
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("id:")) id = line.slice("id:".length).trim();
      if (line.startsWith("data:")) data = line.slice("data:".length);
      if (line !== "" || !data) continue;
      yield { event: JSON.parse(data), id };
      data = "";
    }
  }
}
