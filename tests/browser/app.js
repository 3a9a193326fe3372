// The CopilotKit page, built and served on an origin of its own, and a user's tab on it.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { build, preview } from "vite";
import { eventually, freePort, tempFolder } from "../e2e/support/process.js";
import { tokenFor } from "../e2e/support/tokens.js";
import { launchBrowser, openTab } from "./browser.js";

export async function startSite() {
  const root = fileURLToPath(new URL("page", import.meta.url));
  const config = { root, logLevel: "error", build: { outDir: tempFolder(), minify: false, reportCompressedSize: false } };
  await build(config);
  const port = await freePort();
  const server = await preview({ ...config, preview: { host: "127.0.0.1", port, strictPort: true } });
  const browser = await launchBrowser();
  return { origin: `http://127.0.0.1:${port}`, browser, stop: () => Promise.all([browser.close(), server.close()]) };
}

/** One user's tab on one thread. */
export class App {
  /** Method and path of each request to the gateway. */
  requests = [];
  #connected;

  static async open(test, { site, gateway, transport, agentId = "demo", user = randomUUID(), threadId = randomUUID(), suggest = "", token, cookies = [] }) {
    const app = Object.assign(new App(), await openTab(test, site.browser), { gateway, threadId, token: token ?? (await tokenFor(user)) });
    await app.page.context().addCookies(cookies);
    app.page.on("request", (request) => {
      if (request.url().startsWith(gateway.url)) app.requests.push(`${request.method()} ${new URL(request.url()).pathname}`);
    });
    app.page.on("response", (response) => {
      const request = response.request();
      if (`${request.url()} ${request.postData()}`.includes("/connect")) app.#connected = true;
    });
    const query = { runtimeUrl: `${gateway.url}/copilotkit`, token: app.token, agentId, threadId, transport, suggest };
    await app.page.goto(`${site.origin}/?${new URLSearchParams(query)}`);
    await app.ready();
    return app;
  }

  /** Waits until the page has connected to its thread and no run is going on. */
  async ready() {
    await eventually("the page to connect", () => this.#connected);
    await this.page.waitForFunction(() => !window.agent.isRunning);
  }

  async reload() {
    await this.assertNoErrors();
    this.#connected = false;
    await this.page.reload();
  }

  async say(text) {
    await this.ready();
    const box = this.page.getByTestId("copilot-chat-textarea");
    await box.fill(text);
    await box.press("Enter");
  }

  async shows(text) {
    await this.page.getByTestId("copilot-assistant-message").filter({ hasText: text }).waitFor();
  }

  async transcript() {
    await this.ready();
    const messages = await this.page.evaluate(() => window.agent.messages);
    return messages.map(({ role, content }) => `${role}: ${content}`);
  }

  stored(path = "") {
    return this.gateway.request("GET", `/v1/threads/${this.threadId}${path}`, undefined, { authorization: `Bearer ${this.token}` });
  }

  /** For those that a test has caused. */
  async forgetErrors() {
    this.faults.length = 0;
    await this.page.evaluate(() => (window.copilotErrors = []));
  }

  async assertNoErrors() {
    assert.deepEqual([...this.faults, ...(await this.page.evaluate(() => window.copilotErrors))], []);
  }
}
