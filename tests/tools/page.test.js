// A CopilotKit page in Chromium with no Node tier, in front of a bare model and real MCP servers.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { App, startSite } from "../browser/app.js";
import { Chat } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually, freePort } from "../e2e/support/process.js";
import { jwt } from "../e2e/support/tokens.js";
import { startPostgres } from "../replicas/cluster.js";
import { STORE_SECRET, startAccounts } from "./accounts.js";
import { rule, startModel } from "./model.js";
import { appOnPipes, everythingOnPipes, startShop } from "./servers.js";

let site, shop, model, gateway;

before(async () => {
  [site, shop, model] = await Promise.all([startSite(), startShop(), startModel()]);
  const config = `
    [server]
    cors_origins = ["${site.origin}"]
    ${jwt.config}
    ${shop.table}
    [mcp.everything]
    ${everythingOnPipes}
    [mcp.clock]
    ${appOnPipes}
    ${model.agent("chat", 'mcp = ["shop", "everything", "clock"]\nwrite_state = true\na2ui = true\ntitles = true')}
    ${rule("chat", ["book", "get-time"], 'action = "allow"')}
  `;
  gateway = await startGateway(config, { env: jwt.env });
});
after(() => Promise.all([site?.stop(), gateway?.stop(), shop?.stop(), model?.stop()]));

function flow(name, steps) {
  test(name, async (context) => {
    const app = await App.open(context, { site, gateway, transport: "rest", agentId: "chat" });
    await steps(app, (name) => app.page.getByRole("button", { name, exact: true }).click());
    await app.assertNoErrors();
  });
}

flow("a tool runs, and the thread gets a title", async (app) => {
  await app.say('get-sum {"a":2,"b":3}');
  await app.shows("got: The sum of 2 and 3 is 5.");
  await eventually("the title", async () => (await app.stored()).body.name);
  await app.reload();
  await app.page.getByTestId(app.threadId).getByText("A fine title").waitFor();
});

flow("one call is approved and another declined", async (app, press) => {
  await app.say('refund {"order":"page-1"}');
  await press("Approve");
  await app.shows("got: refunded page-1");
  assert.deepEqual((await app.transcript()).filter((line) => line.startsWith("tool")), ["tool: refunded page-1"]);
  await app.say('refund {"order":"page-2"}');
  await press("Refuse");
  await app.shows("The user declined the call");
  assert.deepEqual(await shop.did("page-"), ["refund page-1"]);
});

flow("the page goes on when the model fails after an approval", async (app, press) => {
  model.failsOn = ({ messages }) => JSON.stringify(messages).includes("refunded doomed");
  await app.say('refund {"order":"doomed"}');
  await press("Approve");
  await app.page.waitForFunction(() => globalThis.copilotErrors.length > 0);
  model.failsOn = () => false;
  await app.say("hello");
  await app.shows("re: hello");
  assert.deepEqual((await app.transcript()).filter((line) => line.startsWith("tool")), ["tool: refunded doomed"]);
  assert.deepEqual(await shop.did("doomed"), ["refund doomed"]);
  await app.forgetErrors();
});

flow("the prompt comes back when an answer is refused", async (app, press) => {
  await app.say('refund {"order":"twice"}');
  const misname = (route) => route.continue({ postData: route.request().postData().replace(/"interruptId":"/, "$&x") });
  await app.page.getByTestId("approval").waitFor();
  await app.page.route(/\/run$/, misname, { times: 1 });
  await press("Approve");
  await app.page.waitForFunction(() => globalThis.copilotErrors.length > 0);
  await press("Approve");
  await app.shows("got: refunded twice");
  assert.deepEqual((await app.transcript()).filter((line) => line.startsWith("tool")), ["tool: refunded twice"]);
  await app.forgetErrors();
});

flow("a tool's question is answered, after a reload", async (app, press) => {
  await app.say('book {"flight":"f-9"}');
  await app.page.getByText("Which seat?").waitFor();
  await app.reload();
  await app.page.getByLabel("seat").fill("12F");
  await press("Answer");
  await app.shows("got: booked 12F on f-9");
});

flow("the model changes the shared state", async (app, press) => {
  await press("Set the counter");
  await app.say('AGUISendStateDelta {"delta":[{"op":"replace","path":"/counter","value":42}]}');
  await app.page.getByText("counter: 42").waitFor();
});

flow("an MCP App renders, calls its tool, and is there after a reload", async (app) => {
  const frame = app.page.frameLocator("iframe").frameLocator("iframe");
  const time = frame.locator("#server-time").filter({ hasText: /\dZ$/ });
  await app.say("get-time {}");
  const first = await time.textContent();
  await frame.getByRole("button", { name: "Get Server Time" }).click();
  await time.filter({ hasNotText: first }).waitFor();
  await app.reload();
  assert.equal(await time.textContent(), first);
});

flow("an A2UI card renders, and its click reaches the model", async (app, press) => {
  const components = [
    { id: "root", component: "Column", children: ["offer", "button"] },
    { id: "offer", component: "Text", text: { path: "/offer" } },
    { id: "button", component: "Button", child: "label", action: { event: { name: "take_table" } } },
    { id: "label", component: "Text", text: "Take it" },
  ];
  await app.say(`render_a2ui ${JSON.stringify({ surfaceId: "table", components, data: { offer: "A table at eight" } })}`);
  await app.page.getByText("A table at eight", { exact: true }).waitFor();
  await app.ready();
  await press("Take it");
  await app.shows(/I used the interface.*take_table/);
});

test("two users each connect an account, which outlasts a restart and a race to renew it, and one connects again", async (context) => {
  const [accounts, postgres, port] = await Promise.all([startAccounts(), startPostgres(), freePort()]);
  const config = `
    [server]
    public_url = "http://127.0.0.1:${port}"
    cors_origins = ["${site.origin}"]
    [store]
    url = "${postgres.url}"
    secret_env = "STORE_SECRET"
    ${jwt.config}
    [mcp.mail]
    url = "${accounts.url}/open"
    oauth = true
    ${model.agent("chat", 'mcp = ["mail"]')}
  `;
  const env = { ...jwt.env, STORE_SECRET };
  const replicas = await Promise.all([startGateway(config, { env, port }), startGateway(config, { env })]);
  context.after(() => Promise.all([...replicas.map((replica) => replica.stop()), accounts.stop(), postgres.crash()]));

  async function connect(app, account, tool = "read_mail") {
    await app.say(`${tool} {}`);
    const [popup] = await Promise.all([app.page.waitForEvent("popup"), app.page.getByRole("button", { name: "Connect" }).click()]);
    await popup.getByRole("link", { name: account }).click({ noWaitAfter: true });
  }
  const apps = {};
  for (const account of ["ada", "bo"]) {
    apps[account] = await App.open(context, { site, gateway: replicas[0], transport: "rest", agentId: "chat" });
    await connect(apps[account], account);
    await apps[account].shows(`got: the mail of ${account}`);
    await apps[account].ready();
    await apps[account].assertNoErrors();
  }

  await Promise.all(replicas.map((replica) => replica.restart("SIGKILL")));
  accounts.expireTokens();
  const read = async (replica, { token }) => (await new Chat(replica.endpoint("chat"), { headers: { authorization: `Bearer ${token}` } }).say("read_mail {}")).text;
  const raced = Object.entries(apps).flatMap(([account, app]) => [...replicas, ...replicas].map(async (replica) => assert.equal(await read(replica, app), `got: the mail of ${account}`)));
  await Promise.all(raced);
  assert.deepEqual(accounts.refreshes.toSorted(), ["ada", "bo"]);

  // A page may have asked for its threads during the restart.
  for (const app of Object.values(apps)) await app.forgetErrors();
  accounts.revoke("ada");
  await connect(apps.ada, "ada", "send_mail");
  await apps.ada.shows("got: sent by ada");
  assert.equal(await read(replicas[1], apps.bo), "got: the mail of bo");
  for (const app of Object.values(apps)) await app.assertNoErrors();
});
