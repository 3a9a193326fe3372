// The message box. Each thread has a draft, which outlasts a reload.

import { describe } from "./api.js";
import { newId, textOf } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { stringify } from "./json.js";
import { keep, recall } from "./kept.js";

/** @typedef {import("./conversation.js").Message} Message */
/**
 * @typedef {object} Draft
 * @property {string} text
 * @property {any[]} attachments Content parts.
 * @property {string} [edits] The id of the message that it is to replace.
 * @property {Draft} [under] What was in the box before the edit began.
 * @property {string} [version] The key of the earlier version of the conversation that it goes on from.
 * @property {{ runId: string, message: Message }} [tried] A failed try. The same words go under its ids again, so they run once.
 */
/**
 * @typedef {object} Actions
 * @property {(draft: Draft) => boolean} confirm
 * @property {(attempt: { runId: string, message: Message }, draft: Draft) => void} send
 * @property {() => void} changed
 * @property {(problem: string) => void} failed
 */

const form = byId("composer", HTMLFormElement);
const input = byId("message", HTMLTextAreaElement);
const picker = byId("files", HTMLInputElement);
const chips = byId("chips", HTMLDivElement);
const attachButton = byId("attach", HTMLButtonElement);
const sendButton = byId("send", HTMLButtonElement);

/** @returns {Draft} */
const emptyDraft = () => ({ text: "", attachments: [] });

export class Composer {
  /**
   * By the id of their thread, which is empty for a new one.
   * @type {Map<string, Draft>}
   */
  #drafts = new Map(recall("drafts"));
  key = "";
  #uploads = 0;
  #canSend = false;
  #media;
  #actions;

  /**
   * @param {import("./media.js").Media} media
   * @param {Actions} actions
   */
  constructor(media, actions) {
    this.#media = media;
    this.#actions = actions;
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    input.addEventListener("input", () => {
      this.draft.text = input.value;
      this.#save();
      actions.changed();
    });
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit();
    });
    input.addEventListener("paste", ({ clipboardData }) => this.#attach([...(clipboardData?.files ?? [])]));
    attachButton.addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      this.#attach([...(picker.files ?? [])]);
      picker.value = "";
    });
    input.disabled = false;
  }

  /** @returns {Draft} */
  get draft() {
    const draft = this.#drafts.get(this.key) ?? emptyDraft();
    this.#drafts.set(this.key, draft);
    return draft;
  }

  focus() {
    input.focus();
  }

  /**
   * @param {string} key
   * @param {boolean} takesDraftAlong
   */
  turnTo(key, takesDraftAlong = false) {
    if (takesDraftAlong && key !== this.key) {
      const { text, attachments, under = emptyDraft() } = this.draft;
      this.#drafts.delete(this.key);
      this.#drafts.set(key, joined(joined({ text, attachments }, under), this.#drafts.get(key) ?? emptyDraft()));
    }
    this.key = key;
    this.#draw();
  }

  /** @param {{ canSend: boolean, canAttach: boolean, willQueue: boolean }} abilities */
  allow({ canSend, canAttach, willQueue }) {
    this.#canSend = canSend;
    attachButton.hidden = !canAttach;
    input.placeholder = willQueue ? "Queue a message" : "Send a message";
    sendButton.disabled = !canSend || this.#uploads > 0;
  }

  /** @param {Message} message */
  edit({ id, content }) {
    const attachments = Array.isArray(content) ? content.filter(({ type }) => type !== "text") : [];
    this.#put({ text: textOf(content), attachments, edits: id, under: this.draft.under ?? this.draft });
  }

  /** @param {string} version */
  goOnFrom(version) {
    this.#put({ ...(this.draft.under ?? this.draft), version, tried: undefined });
  }

  /**
   * Puts back a draft that the gateway has not taken, before whatever has been typed since.
   * @param {string} key
   * @param {Draft} draft
   */
  restore(key, draft) {
    const present = this.#drafts.get(key) ?? emptyDraft();
    if (present.edits) this.#drafts.set(key, { ...present, under: joined({ text: draft.text, attachments: draft.attachments }, present.under ?? emptyDraft()) });
    else this.#drafts.set(key, draft.edits ? { ...draft, under: present } : joined(draft, present));
    this.#draw();
  }

  /**
   * A request that seemed lost can still arrive late.
   * @param {string | undefined} runId The thread's last run.
   * @returns {boolean} Whether that took the draft.
   */
  dropIfRun(runId) {
    const { tried, under } = this.draft;
    if (!tried || tried.runId !== runId || !this.#isUnchanged()) return false;
    this.#put(under ?? emptyDraft());
    return true;
  }

  #isUnchanged() {
    return stringify(this.draft.tried?.message.content) === stringify(contentOf(this.draft));
  }

  #submit() {
    this.focus();
    const { under, ...draft } = this.draft;
    if (sendButton.disabled || (!draft.text.trim() && draft.attachments.length === 0) || !this.#actions.confirm(draft)) return;
    const fresh = { runId: newId(), message: { id: draft.edits ?? newId(), role: "user", content: contentOf(draft) } };
    const tried = draft.tried && this.#isUnchanged() ? draft.tried : fresh;
    this.#put(under ?? emptyDraft());
    this.#actions.send(tried, { ...draft, tried });
  }

  /** @param {File[]} files */
  async #attach(files) {
    const { key } = this;
    const problems = [];
    for (const file of attachButton.hidden ? [] : files) {
      this.#uploads++;
      this.#draw();
      try {
        const part = await this.#media.upload(file);
        // A new thread may have got its id meanwhile.
        (this.#drafts.get(key) ?? this.draft).attachments.push(part);
      } catch (error) {
        problems.push(`${file.name} was not attached. ${describe(error)}.`);
      }
      this.#uploads--;
      this.#put(this.draft);
    }
    if (problems.length > 0) this.#actions.failed(problems.join("\n"));
  }

  /** @param {Draft} draft */
  #put(draft) {
    this.#drafts.set(this.key, draft);
    this.#draw();
    this.focus();
    this.#actions.changed();
  }

  #save() {
    keep("drafts", [...this.#drafts].filter(([, { text, attachments, edits, version }]) => text || attachments.length > 0 || edits || version));
  }

  #draw() {
    const { draft } = this;
    if (input.value !== draft.text) input.value = draft.text;
    const chip = (/** @type {(Node | string)[]} */ label, /** @type {() => Draft} */ without) => {
      const node = button("", "chip", () => this.#put(without()));
      node.append(...label, " ×");
      return node;
    };
    const withoutPart = (/** @type {number} */ index) => ({ ...draft, attachments: draft.attachments.toSpliced(index, 1) });
    chips.replaceChildren(
      ...(draft.edits ? [chip(["Editing, which sets later messages aside"], () => draft.under ?? emptyDraft())] : []),
      ...(draft.version ? [chip(["Going on from an earlier version"], () => ({ ...draft, version: undefined, tried: undefined }))] : []),
      ...draft.attachments.map((part, index) => chip([...this.#media.thumbnail(part), part.metadata?.filename ?? part.type], () => withoutPart(index))),
      ...(this.#uploads > 0 ? [element("span", "chip", "Uploading…")] : []),
    );
    sendButton.disabled = !this.#canSend || this.#uploads > 0;
    this.#save();
  }
}

/**
 * @param {Draft} draft
 * @returns {unknown}
 */
function contentOf({ text, attachments }) {
  return attachments.length > 0 ? [...(text ? [{ type: "text", text }] : []), ...attachments] : text;
}

/**
 * @param {Draft} first
 * @param {Draft} second
 * @returns {Draft}
 */
function joined(first, second) {
  return { ...first, text: [first.text, second.text].filter(Boolean).join("\n"), attachments: [...first.attachments, ...second.attachments] };
}
