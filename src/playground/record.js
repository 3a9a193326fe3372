// What the store has on a thread besides its messages: times, ratings, runs, warnings and earlier versions.

import { stringify } from "./json.js";

/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {{ rating: "up" | "down" | null, comment?: string | null }} Feedback */
/** @typedef {{ id: string, createdAt: string | null, supersededAt?: string, runId: string | null, feedback: Feedback | null }} Details */
/** @typedef {{ code: string, messageId?: string, part?: number }} Warning */
/** @typedef {{ inputTokens: number, outputTokens: number, cost: number }} Usage */
/** @typedef {{ startedAt: string | null, endedAt: string | null }} Span */
/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} agentId
 * @property {string} threadId
 * @property {string} caller
 * @property {string} outcome
 * @property {string | null} reason
 * @property {string} startedAt
 * @property {number | null} durationMs
 * @property {string | null} traceId
 * @property {Usage} usage
 * @property {Warning[]} warnings
 * @property {(Span & { number: number, model: string | null, usage: Usage })[]} turns
 * @property {(Span & { tool: string, executor: string, server: string | null, outcome: string | null })[]} calls
 */
/** @typedef {{ message: Message, details: Details, isSetAside: boolean }} Stored */
/**
 * The conversation as it stood before an edit, a regenerate or a retry.
 * @typedef {object} Version
 * @property {string} key
 * @property {Stored[]} all
 * @property {Stored[]} own The end of `all`, which the present conversation does not have.
 * @property {string} after The id of the last message that both have, or empty.
 */

export class ThreadRecord {
  /** @type {Stored[]} */
  current = [];
  /** @type {Version[]} */
  versions = [];
  /**
   * Newest first.
   * @type {Run[]}
   */
  runs = [];
  /** @type {Map<string, Details>} */
  #details = new Map();

  /**
   * @param {import("./api.js").Api} api
   * @param {string} path The thread's.
   * @param {Promise<{ runs: Run[] }>} runs
   * @returns {Promise<ThreadRecord>}
   */
  static async read(api, path, runs) {
    const readMessages = async () => {
      /** @type {Stored[]} */
      const stored = [];
      for await (const { messages, details } of api.pages(`${path}/messages`, { include: "superseded", limit: "1000" })) {
        for (const [index, message] of messages.entries()) stored.push({ message, details: details[index], isSetAside: message.metadata?.superseded === true });
      }
      return stored;
    };
    const [stored, page] = await Promise.all([readMessages(), runs]);
    const record = new ThreadRecord();
    record.current = stored.filter(({ isSetAside }) => !isSetAside);
    record.versions = versionsOf(stored, record.current);
    record.runs = page.runs;
    record.#details = new Map(record.current.map(({ details }) => [details.id, details]));
    return record;
  }

  /**
   * @param {string} id
   * @returns {Details | undefined}
   */
  detailsOf(id) {
    return this.#details.get(id);
  }

  /** @returns {Map<string, Warning[]>} By the id of their message. An edit keeps the id, and not the warnings from before it. */
  warnings() {
    const found = new Map();
    for (const { warnings, startedAt, id } of this.runs) {
      for (const warning of warnings) {
        const details = this.#details.get(warning.messageId ?? "");
        if (!details || (details.runId !== id && startedAt < (details.createdAt ?? ""))) continue;
        /** @type {Warning[]} */
        const known = found.get(details.id) ?? [];
        if (!known.some(({ code, part }) => code === warning.code && part === warning.part)) found.set(details.id, [...known, warning]);
      }
    }
    return found;
  }
}

/**
 * @param {Stored[]} stored In the order in which they were stored.
 * @param {Stored[]} current
 * @returns {Version[]}
 */
export function versionsOf(stored, current) {
  /** @type {Map<string, number>} */
  const ends = new Map();
  for (const [index, { isSetAside, details }] of stored.entries()) {
    // An earlier release noted no time, so there each unbroken stretch counts as one.
    if (isSetAside && (details.supersededAt || !isUndated(stored[index + 1]))) ends.set(details.supersededAt ?? `at ${index}`, index);
  }
  const lines = [...ends].map(([key, end]) => {
    const time = stored[end].details.supersededAt;
    const stretch = stored.findLastIndex((entry, index) => index <= end && !isUndated(entry));
    const wasThere = (/** @type {Stored} */ { isSetAside, details }, /** @type {number} */ index) =>
      !isSetAside || (details.supersededAt ? details.supersededAt >= (time ?? "") : !time && index > stretch);
    return { key, all: stored.slice(0, end + 1).filter(wasThere) };
  });
  return lines.flatMap(({ key, all }, index) => {
    // Going back to a version stores its messages again.
    const isContinued = lines.slice(index + 1).some((later) => sharedLength(all, later.all) === all.length);
    const shared = sharedLength(all, current);
    return isContinued || shared === all.length ? [] : [{ key, all, own: all.slice(shared), after: all.slice(0, shared).findLast(({ message }) => message.role !== "activity")?.message.id ?? "" }];
  });
}

/**
 * @param {Stored | undefined} stored
 * @returns {boolean}
 */
function isUndated(stored) {
  return Boolean(stored?.isSetAside && !stored.details.supersededAt);
}

/**
 * @param {Stored[]} one
 * @param {Stored[]} other
 * @returns {number} How many messages both begin with.
 */
function sharedLength(one, other) {
  const isSame = (/** @type {Message} */ a, /** @type {Message | undefined} */ b) => a === b || (a.id === b?.id && stringify(a.content) === stringify(b.content));
  // An activity that comes back may change places with a result.
  const others = other.filter(({ message }) => message.role !== "activity").values();
  const differs = one.findIndex(({ message }) => message.role !== "activity" && !isSame(message, others.next().value?.message));
  return differs < 0 ? one.length : differs;
}
