// Somebody who uses the playground, on a desktop and on a phone.
import assert from "node:assert/strict";
import { createHmac, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, before, it } from "node:test";
import { startGateway } from "../../e2e/support/gateway.js";
import { freePort } from "../../e2e/support/process.js";
import { startPuppet } from "../../e2e/support/puppet.js";
import { jwt } from "../../e2e/support/tokens.js";
import { STORE_SECRET, startAccounts } from "../../tools/accounts.js";
import { rule, startModel } from "../../tools/model.js";
import { launchBrowser, watched } from "../browser.js";
import { startTill } from "./till.js";

const SCREENS = {
  desktop: { viewport: { width: 1340, height: 838 } },
  phone: { viewport: { width: 390, height: 740 }, hasTouch: true, isMobile: true },
};

export const world = {};

/** Signed here, since the gateway's `token` command would be a process for each test. */
export function tokenFor(subject, ...scopes) {
  const claims = { sub: subject, scope: scopes.join(" "), exp: Math.floor(Date.now() / 1000) + 7200 };
  const signed = [{ alg: "HS256", typ: "JWT" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", jwt.env.JWT_SECRET).update(signed).digest("base64url")}`;
}

/** Calls a JSON route as an operator. */
export async function oversee(path) {
  return (await world.gateway.request("GET", `/v1/admin/${path}`, undefined, { authorization: `Bearer ${tokenFor("auditor", "operate")}` })).body;
}

/** An AG-UI agent that asks with the schema that it is sent, and repeats the answer. It keeps each request's text. */
async function startAsker() {
  const server = createServer(async (request, response) => {
    server.requests.push(await text(request));
    const { messages, resume } = JSON.parse(server.requests.at(-1));
    const ask = (responseSchema) => ({ id: "ask", reason: "input_required", message: responseSchema.description ?? "Fill this in", responseSchema });
    const asks = resume ? [] : [ask(JSON.parse(messages.at(-1).content))];
    const said = resume ? [{ type: "TEXT_MESSAGE_CHUNK", messageId: randomUUID(), delta: `\`${JSON.stringify(resume[0].payload)}\`` }] : [];
    const events = [{ type: "RUN_STARTED" }, ...said, { type: "RUN_FINISHED", outcome: resume ? undefined : { type: "interrupt", interrupts: asks } }];
    response.writeHead(200, { "content-type": "text/event-stream" }).end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(server, { requests: [] });
}

before(async () => {
  const parts = await Promise.all([startPuppet(), startAsker(), startModel(), startTill(), startAccounts(), launchBrowser()]);
  [world.puppet, world.asker, world.model, world.till, world.accounts, world.browser] = parts;
  const port = await freePort();
  const toml = `
    [server]
    default_agent = "demo"
    public_url = "http://127.0.0.1:${port}"
    [store]
    secret_env = "STORE_SECRET"
    [auth]
    operator_permission = "operate"
    ${jwt.config}
    [limits]
    runs_per_minute = 100_000
    concurrent_runs = 100
    file_size = "64KiB"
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
    price = { input = 10.0, output = 10.0 }
    [mcp.till]
    url = "${world.till.url}"
    [mcp.mail]
    url = "${world.accounts.url}/open"
    oauth = true
    [mcp.post]
    url = "${world.accounts.url}/open"
    oauth = { return_url = "http://127.0.0.1:${port}/" }
    ${["mail", "post"].map((name) => world.model.agent(name, `mcp = ["${name}"]`)).join("\n")}
    ${world.model.agent("shop", 'mcp = ["till"]\nguards = ["secrets"]')}
    ${world.model.agent("branching", 'history = "branch"')}
    ${rule("shop", ["payout"], 'action = "ask"\napprover = "supervisor"')}
  `;
  world.gateway = await startGateway(toml, { env: { ...jwt.env, STORE_SECRET }, port });
});
after(() => Promise.all([world.browser?.close(), world.gateway?.stop(), world.puppet?.stop(), world.model?.stop(), world.till?.stop(), world.accounts?.stop(), world.asker?.close()]));

class Visitor {
  constructor(page, isPhone, name, token) {
    Object.assign(this, { page, isPhone, name, caller: `jwt:${name}`, token, box: page.getByLabel("Message", { exact: true }) });
  }

  get threadId() {
    return new URLSearchParams(new URL(this.page.url()).hash.slice(1)).get("thread");
  }

  press(name, nth = 0) {
    return this.page.getByRole("button", { name, exact: true }).nth(nth).click();
  }

  doubleClick(name, nth = 0) {
    return this.page.getByRole("button", { name, exact: true }).nth(nth).dblclick({ delay: 80 });
  }

  /** Lets the gateway carry out the next request to `url`, and loses its answer. */
  cutAnswerTo(url) {
    return this.page.route(url, (route) => route.fetch().then(() => route.abort()), { times: 1 });
  }

  /** Resolves to a function that ends the outage. */
  async outageOf(url) {
    let isOut = true;
    await this.page.route(url, (route) => (isOut ? route.abort() : route.fallback()));
    return () => (isOut = false);
  }

  /** A hidden tab does not poll, so it falls behind. */
  hide(isHidden = true) {
    return this.page.evaluate((value) => Object.defineProperty(document, "hidden", { value, configurable: true }), isHidden);
  }

  /** Answers the next `confirm`, and resolves to its words. */
  async confirms(isYes = true) {
    const dialog = await this.page.waitForEvent("dialog");
    await (isYes ? dialog.accept() : dialog.dismiss());
    return dialog.message();
  }

  async call(method, path, body) {
    return (await world.gateway.request(method, path, body, { authorization: `Bearer ${this.token}` })).body;
  }

  /** The user's messages in the store, with those that were set aside. */
  async storedQuestions(threadId = this.threadId) {
    const { messages } = await this.call("GET", `/v1/threads/${threadId}/messages?include=superseded`);
    return messages.filter(({ role }) => role === "user").map(({ content }) => content);
  }

  status(value) {
    return this.page.locator(`#status[data-status=${value}]`).waitFor();
  }

  shows(text) {
    return this.page.locator("#scroller").getByText(text).first().waitFor();
  }

  isTold(text) {
    return this.page.getByRole("alert").getByText(text).first().waitFor();
  }

  async transcript() {
    return this.page.locator("#transcript > .message > .text").allTextContents();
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
    const loaded = this.page.waitForEvent("load");
    await this.page.getByLabel("Token", { exact: true }).press("Enter");
    await loaded;
    await this.page.locator("#signed-in:not([hidden]), #token-problem:not([hidden])").waitFor({ state: "attached" });
  }

  async goTo(screen) {
    await this.menu();
    await this.page.getByRole("link", { name: screen }).click();
  }

  async pick(agent) {
    await this.menu();
    await this.page.locator("#agent").selectOption(agent);
  }

  async open(title) {
    await this.menu();
    await this.press(title);
  }

  /** Makes threads through the API, the first being the oldest. Resolves to their ids. */
  async hasThreads(titles, agent = "demo") {
    const ids = titles.map(() => randomUUID());
    for (const [index, title] of titles.entries()) {
      const body = JSON.stringify({ threadId: ids[index], runId: "r", messages: [{ role: "user", content: title }] });
      const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
      await (await fetch(world.gateway.endpoint(agent), { method: "POST", headers, body })).text();
    }
    return ids;
  }
}

/** Tabs that earlier tests have left, since a new one takes a new process. */
const spareTabs = { desktop: [], phone: [] };

async function borrowTab(test, screen) {
  const tab = spareTabs[screen].pop() ?? watched(await world.browser.newPage({ ...SCREENS[screen], permissions: ["clipboard-read", "clipboard-write"] }));
  test.after(async () => {
    await tab.page.unrouteAll({ behavior: "ignoreErrors" });
    await tab.page.goto(`${world.gateway.url}/playground/icon.svg`);
    await tab.page.evaluate(() => sessionStorage.clear());
    tab.page.removeAllListeners("dialog");
    tab.faults.length = 0;
    spareTabs[screen].push(tab);
  });
  return tab;
}

/**
 * A test on each screen, signed in as a new user. `steps` also gets a way to open a second tab: the same page, or that of
 * somebody else with a permission.
 */
export function flow(title, agent, steps) {
  for (const screen of Object.keys(SCREENS)) {
    it(`${screen}: ${title}`, async (test) => {
      const tabs = [];
      async function visit(name, scopes, place) {
        const tab = await borrowTab(test, screen);
        tabs.push(tab);
        const visitor = new Visitor(tab.page, screen === "phone", name, tokenFor(name, ...scopes));
        await tab.page.goto(`${world.gateway.url}/#${new URLSearchParams({ ...place, token: visitor.token })}`);
        await tab.page.locator("#signed-in:not([hidden])").waitFor({ state: "attached" });
        return visitor;
      }
      const visitor = await visit(randomUUID(), [], {});
      if (agent !== "demo") await visitor.pick(agent);
      await steps(visitor, (scope, place) => (scope ? visit(randomUUID(), [scope], place) : visit(visitor.name, [], { thread: visitor.threadId })));
      assert.deepEqual(tabs.flatMap(({ faults }) => faults), []);
      const overflow = () => [document.documentElement, document.getElementById("screen")].some((node) => node.scrollWidth > node.clientWidth);
      for (const { page } of tabs) assert.ok(!(await page.evaluate(overflow)), "nothing is wider than the screen");
    });
  }
}
