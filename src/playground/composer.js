// The message box. Each caller has a draft for each thread, which is kept until the gateway has taken it.

import { newId, textOf } from "./conversation.js";
import { button, byId, element } from "./dom.js";

/** @typedef {import("./conversation.js").Message} Message */
/**
 * @typedef {object} Draft
 * @property {string} id Stays the same from try to try, so the agent gets the message once.
 * @property {string} text
 * @property {any[]} attachments Content parts.
 * @property {boolean} isEdit
 */
/** @typedef {{ send: (message: Message) => void, upload: (file: File) => Promise<string>, failed: (error: unknown) => void }} Actions */

const form = byId("composer", HTMLFormElement);
const input = byId("message", HTMLTextAreaElement);
const picker = byId("files", HTMLInputElement);
const chips = byId("chips", HTMLDivElement);
const attachButton = byId("attach", HTMLButtonElement);
const sendButton = byId("send", HTMLButtonElement);

/** @returns {Draft} */
const emptyDraft = () => ({ id: newId(), text: "", attachments: [], isEdit: false });

export class Composer {
  /** @type {Map<string, Draft>} */
  #drafts = new Map();
  #key = "";
  #uploads = 0;
  #canSend = false;
  #actions;

  /** @param {Actions} actions */
  constructor(actions) {
    this.#actions = actions;
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    input.addEventListener("input", () => (this.#draft.text = input.value));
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
  }

  /** @returns {Draft} */
  get #draft() {
    const draft = this.#drafts.get(this.#key) ?? emptyDraft();
    this.#drafts.set(this.#key, draft);
    return draft;
  }

  get #isEmpty() {
    return !this.#draft.text.trim() && this.#draft.attachments.length === 0;
  }

  focus() {
    input.focus();
  }

  /**
   * @param {string} key Names the caller and the thread.
   * @param {boolean} takesDraftAlong
   */
  turnTo(key, takesDraftAlong = false) {
    if (takesDraftAlong && key !== this.#key) {
      this.#drafts.set(key, this.#draft);
      this.#drafts.delete(this.#key);
    }
    this.#key = key;
    this.#draw();
  }

  /** @param {{ canSend: boolean, canAttach: boolean }} abilities */
  allow({ canSend, canAttach }) {
    this.#canSend = canSend;
    attachButton.hidden = !canAttach;
    sendButton.disabled = !canSend || this.#uploads > 0;
  }

  /** @param {Message} message */
  edit(message) {
    this.#drafts.set(this.#key, { ...draftOf(message), isEdit: true });
    this.#draw();
    this.focus();
  }

  /** @param {Message} message One that the gateway has taken. */
  clear(message) {
    for (const [key, draft] of this.#drafts) {
      if (draft.id !== message.id) continue;
      // The user may have typed on.
      const sent = textOf(message.content);
      this.#drafts.set(key, { ...emptyDraft(), text: draft.text.startsWith(sent) ? draft.text.slice(sent.length) : draft.text });
    }
    this.#draw();
  }

  /** @param {Message} message One that was not taken after all. */
  restore(message) {
    if (this.#draft.id === message.id) return;
    const restored = draftOf(message);
    this.#drafts.set(this.#key, { ...restored, text: [restored.text, this.#draft.text].filter(Boolean).join("\n") });
    this.#draw();
  }

  #submit() {
    this.focus();
    if (sendButton.disabled || this.#isEmpty) return;
    const { id, text, attachments } = this.#draft;
    const content = attachments.length > 0 ? [...(text ? [{ type: "text", text }] : []), ...attachments] : text;
    this.#actions.send({ id, role: "user", content });
  }

  /** @param {File[]} files */
  async #attach(files) {
    const draft = this.#draft;
    for (const file of attachButton.hidden ? [] : files) {
      this.#uploads++;
      this.#draw();
      try {
        const source = { type: "file", value: await this.#actions.upload(file), mimeType: file.type || undefined };
        const type = ["image", "audio", "video"].find((kind) => file.type.startsWith(kind)) ?? "document";
        draft.attachments.push({ type, source, metadata: { filename: file.name } });
      } catch (error) {
        this.#actions.failed(error);
      }
      this.#uploads--;
      this.#draw();
      this.focus();
    }
  }

  #draw() {
    const draft = this.#draft;
    if (input.value !== draft.text) input.value = draft.text;
    const chip = (/** @type {string} */ label, /** @type {() => void} */ remove) =>
      button(`${label} ×`, "chip", () => {
        remove();
        this.#draw();
        this.focus();
      });
    chips.replaceChildren(
      ...(draft.isEdit ? [chip("Editing, which sets later messages aside", () => this.#drafts.delete(this.#key))] : []),
      ...draft.attachments.map((part, index) => chip(part.metadata?.filename ?? part.type, () => draft.attachments.splice(index, 1))),
      ...(this.#uploads > 0 ? [element("span", "chip", "Uploading…")] : []),
    );
    sendButton.disabled = !this.#canSend || this.#uploads > 0;
  }
}

/**
 * @param {Message} message
 * @returns {Draft}
 */
function draftOf({ id, content }) {
  const attachments = Array.isArray(content) ? content.filter(({ type }) => type !== "text") : [];
  return { id, text: textOf(content), attachments, isEdit: false };
}
