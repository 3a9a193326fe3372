// Files and pictures in messages. Only inline media and the caller's uploads are shown: the page loads nothing from elsewhere.

import { element, link } from "./dom.js";

/** @typedef {{ type: string, source?: { type: string, value: string, mimeType?: string }, metadata?: { filename?: string } }} Part */

const MAX_PICTURES = 50;

export class Media {
  /**
   * The uploaded pictures that were last shown, as data URLs.
   * @type {Map<string, Promise<string>>}
   */
  #pictures = new Map();
  #api;

  /** @param {import("./api.js").Api} api */
  constructor(api) {
    this.#api = api;
  }

  /**
   * @param {File} file
   * @returns {Promise<Part>}
   */
  async upload(file) {
    const source = { type: "file", value: await this.#api.upload(file), mimeType: file.type || undefined };
    const type = ["image", "audio", "video"].find((kind) => file.type.startsWith(kind)) ?? "document";
    if (type === "image") this.#picture(source.value, async () => file);
    return { type, source, metadata: { filename: file.name } };
  }

  /**
   * @param {Part} part
   * @returns {HTMLElement[]} Nothing for a part that is no uploaded picture.
   */
  thumbnail({ type, source }) {
    if (type !== "image" || source?.type !== "file") return [];
    const image = Object.assign(element("img", "media"), { alt: "", hidden: true });
    image.addEventListener("load", () => (image.hidden = false));
    // The file's name serves where the picture is gone, or is another caller's.
    this.#picture(source.value, () => this.#api.download(source.value)).then((src) => (image.src = src), () => this.#pictures.delete(source.value));
    return [image];
  }

  /**
   * @param {Part} part
   * @param {string[]} warnings
   * @returns {HTMLElement}
   */
  figure(part, warnings) {
    const { type, source, metadata } = part;
    const name = metadata?.filename ?? type;
    const figure = element("figure", warnings.length > 0 ? "file left-out" : "file", ...this.thumbnail(part));
    const src = `data:${source?.mimeType};base64,${source?.value}`;
    if (source?.type === "data" && type === "image") figure.append(Object.assign(element("img", "media"), { src, alt: name }));
    else if (source?.type === "data" && (type === "audio" || type === "video")) figure.append(Object.assign(element(type, "media"), { src, controls: true }));
    else figure.append(element("span", "chip", link(source?.value, name)));
    figure.append(...warnings.map((warning) => element("small", "warning", warning)));
    return figure;
  }

  /**
   * @param {string} id
   * @param {() => Promise<Blob>} read
   * @returns {Promise<string>}
   */
  #picture(id, read) {
    const picture = this.#pictures.get(id) ?? read().then(dataUrl);
    this.#pictures.set(id, picture);
    for (const old of [...this.#pictures.keys()].slice(0, -MAX_PICTURES)) this.#pictures.delete(old);
    return picture;
  }
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(String(reader.result)), onerror: reject });
    reader.readAsDataURL(blob);
  });
}
