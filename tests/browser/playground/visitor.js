// Somebody who uses the playground, on a desktop and on a phone.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, before, it } from "node:test";
import { startGateway } from "../../e2e/support/gateway.js";
import { startPuppet } from "../../e2e/support/puppet.js";
import { jwt, tokenFor } from "../../e2e/support/tokens.js";
import { launchBrowser, openTab } from "../browser.js";

const SCREENS = {
  desktop: { viewport: { width: 1340, height: 838 } },
  phone: { viewport: { width: 390, height: 740 }, hasTouch: true, isMobile: true },
};

export const world = {};

/** An AG-UI agent that asks with the schema that it is sent, and repeats the answer. */
async function startAsker() {
  const server = createServer(async (request, response) => {
    const { messages, resume } = await json(request);
    const asks = resume ? [] : [{ id: "ask", reason: "input_required", message: "Fill this in", responseSchema: JSON.parse(messages.at(-1).content) }];
    const said = resume ? [{ type: "TEXT_MESSAGE_CHUNK", messageId: randomUUID(), delta: `\`${JSON.stringify(resume[0].payload)}\`` }] : [];
    const events = [{ type: "RUN_STARTED" }, ...said, { type: "RUN_FINISHED", outcome: resume ? undefined : { type: "interrupt", interrupts: asks } }];
    response.writeHead(200, { "content-type": "text/event-stream" }).end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

before(async () => {
  [world.puppet, world.asker, world.browser] = await Promise.all([startPuppet(), startAsker(), launchBrowser()]);
  const toml = `
    [server]
    default_agent = "demo"
    [auth]
    operator_permission = "operate"
    ${jwt.config}
    [limits]
    runs_per_minute = 100_000
    concurrent_runs = 100
    [guards.secrets]
    patterns = ["hunter2"]
    action = "block"
    on = "input"
    [agents.demo]
    kind = "demo"
    guards = ["secrets"]
    [agents.asker]
    kind = "ag-ui"
    url = "http://127.0.0.1:${world.asker.address().port}"
    ${world.puppet.agent("puppet")}
    recover = true
  `;
  world.gateway = await startGateway(toml, { env: jwt.env });
});
after(() => Promise.all([world.browser?.close(), world.gateway?.stop(), world.puppet?.stop(), world.asker?.close()]));

class Visitor {
  constructor(page, isPhone, token) {
    Object.assign(this, { page, isPhone, token, box: page.getByLabel("Message", { exact: true }) });
  }

  get threadId() {
    return new URLSearchParams(new URL(this.page.url()).hash.slice(1)).get("thread");
  }

  press(name, nth = 0) {
    return this.page.getByRole("button", { name, exact: true }).nth(nth).click();
  }

  status(value) {
    return this.page.locator(`#status[data-status=${value}]`).waitFor();
  }

  shows(text) {
    return this.page.locator("#scroller").getByText(text).first().waitFor();
  }

  isTold(text) {
    return this.page.getByRole("alert").getByText(text).waitFor();
  }

  async transcript() {
    return this.page.locator("#transcript .text").allTextContents();
  }

  async say(text) {
    await this.box.fill(text);
    await this.press("Send");
  }

  /** Says something, and waits for the answer's end. */
  async hears(text, answer) {
    await this.say(text);
    await this.shows(answer);
    await this.status("idle");
  }

  async menu() {
    if (this.isPhone && !(await this.page.getByLabel("Token", { exact: true }).isVisible())) await this.press("Menu");
  }

  async inspecting(look) {
    if (this.isPhone) await this.press("Inspect");
    const seen = await look();
    if (this.isPhone) await this.press("Close");
    return seen;
  }

  async signIn(token) {
    await this.menu();
    await this.page.getByLabel("Token", { exact: true }).fill(token);
    const answered = this.page.waitForResponse(/v1\/threads\?/);
    await this.page.getByLabel("Token", { exact: true }).press("Enter");
    await answered;
  }

  async pick(agent) {
    await this.menu();
    await this.page.locator("#agent").selectOption(agent);
  }

  async open(title) {
    await this.menu();
    await this.press(title);
  }

  /** Makes threads through the API, the first being the oldest. */
  async hasThreads(titles) {
    for (const title of titles) {
      const body = JSON.stringify({ threadId: randomUUID(), runId: "r", messages: [{ role: "user", content: title }] });
      const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
      await (await fetch(world.gateway.endpoint("demo"), { method: "POST", headers, body })).text();
    }
  }
}

/** A test on each screen, signed in as a new user. `steps` also gets a way to open the same page in a second tab. */
export function flow(name, agent, steps) {
  for (const [screen, options] of Object.entries(SCREENS)) {
    it(`${screen}: ${name}`, async (test) => {
      const [token, allFaults] = [await tokenFor(randomUUID()), []];
      async function visit(url) {
        const { page, faults } = await openTab(test, world.browser, { ...options, permissions: ["clipboard-read", "clipboard-write"] });
        allFaults.push(faults);
        const visitor = new Visitor(page, screen === "phone", token);
        await page.goto(url);
        await page.getByText("HTTP 401").waitFor();
        await visitor.signIn(token);
        return visitor;
      }
      const visitor = await visit(world.gateway.url);
      if (agent !== "demo") await visitor.pick(agent);
      await steps(visitor, () => visit(visitor.page.url()));
      assert.deepEqual(allFaults.flat(), []);
      assert.ok(await visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "nothing is wider than the screen");
    });
  }
}
