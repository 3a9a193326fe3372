// The gateway's HTTP API. URLs are relative, so the page also works under a proxy's path prefix.

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {{ id: string, name?: string, description?: string }} Agent */
/**
 * @typedef {object} Thread
 * @property {string} id
 * @property {string | null} name
 * @property {string} [preview]
 * @property {string} agentId
 * @property {string} status
 * @property {string[]} [pendingToolCallIds]
 */

export class Api {
  token = "";

  /** @returns {Promise<{ agents: Agent[], defaultAgent?: string }>} */
  async agents() {
    return (await this.#request("GET", "v1/agents")).json();
  }

  /**
   * @param {string} [cursor]
   * @returns {Promise<{ threads: Thread[], nextCursor: string | null }>}
   */
  async threads(cursor) {
    return (await this.#request("GET", `v1/threads?${new URLSearchParams(cursor ? { cursor } : {})}`)).json();
  }

  /**
   * @param {string} id
   * @returns {Promise<Thread>}
   */
  async thread(id) {
    return (await this.#request("GET", threadPath(id))).json();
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
   * @returns {AsyncGenerator<AgUiEvent>}
   */
  async *run(agentId, input, signal) {
    const path = `v1/ag-ui/${encodeURIComponent(agentId)}?detach=true`;
    yield* readEvents(await this.#request("POST", path, { ...input, protocolVersion: "1.0" }, signal));
  }

  /**
   * A thread's snapshots, then its live run if it has one.
   * @param {string} id
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<AgUiEvent>}
   */
  async *attach(id, signal) {
    yield* readEvents(await this.#request("GET", `${threadPath(id)}/events?protocolVersion=1.0`, undefined, signal));
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   * @param {AbortSignal} [signal]
   * @returns {Promise<Response>}
   */
  async #request(method, path, body, signal) {
    const headers = new Headers();
    if (this.token) headers.set("authorization", `Bearer ${this.token}`);
    if (body) headers.set("content-type", "application/json");
    const response = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal });
    if (response.ok) return response;
    // A proxy in front of the gateway may refuse with a body of its own.
    const refusal = await response.json().catch(() => undefined);
    throw new Error(`HTTP ${response.status}: ${refusal?.error?.message ?? response.statusText}`);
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
 * The gateway writes each event as one `data:` line that ends in LF.
 * @param {Response} response
 * @returns {AsyncGenerator<AgUiEvent>}
 */
async function* readEvents(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
