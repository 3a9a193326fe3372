// Visitors, cookies and a proxy's sign-in: real pages, through the shipped nginx configuration.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";
import { startGateway } from "../e2e/support/gateway.js";
import { jwt, tokenFor } from "../e2e/support/tokens.js";
import { shippedNginxConfig, startNginx } from "../replicas/cluster.js";
import { App, startSite } from "./app.js";
import { openTab } from "./browser.js";

/** Stands in for oauth2-proxy: the cookie `sso` names the user. Its other pages are those of a foreign origin. */
const service = createServer(({ url, headers }, response) => {
  const user = /sso=(\w+)/.exec(headers.cookie ?? "")?.[1];
  if (url !== "/oauth2/auth") return response.writeHead(200, { "content-type": "text/html" }).end("<title>Elsewhere</title>");
  response.writeHead(user ? 202 : 401, user && { "x-auth-request-user": user, "x-auth-request-groups": "staff,operate" }).end();
});
let site, gateway, nginx, signingIn, elsewhere;

before(async () => {
  site = await startSite();
  await once(service.listen(0, "127.0.0.1"), "listening");
  elsewhere = `http://127.0.0.1:${service.address().port}`;
  const toml = `
    [server]
    cors_origins = ["${site.origin}", "*"]
    trusted_proxies = ["127.0.0.1"]
    [auth]
    allow_anonymous = true
    operator_permission = "operate"
    [auth.proxy]
    user_header = "X-Auth-Request-User"
    permissions_header = "X-Auth-Request-Groups"
    ${jwt.config}
    cookie = "session"
    [agents.demo]
    kind = "demo"
  `;
  gateway = await startGateway(toml, { env: jwt.env });
  nginx = await startNginx(shippedNginxConfig, [gateway, gateway]);
  const withSignIn = shippedNginxConfig.replaceAll(/^( *)## /gm, "$1").replaceAll("http://oauth2-proxy:4180", elsewhere);
  signingIn = await startNginx(withSignIn, [gateway, gateway]);
});
after(() => Promise.all([site?.stop(), gateway?.stop(), nginx?.stop(), signingIn?.stop(), service.close()]));

const bearer = (token) => ({ authorization: `Bearer ${token}` });
const newVisitor = async () => (await (await fetch(`${nginx.url}/v1/visitors`, { method: "POST" })).json()).token;
const idsOf = async (headers) => (await gateway.request("GET", "/v1/threads", undefined, headers)).body.threads.map(({ id }) => id);
const open = (t, options) => App.open(t, { site, gateway: nginx, transport: "rest", ...options });

async function converse(app, text, answers) {
  await app.say(text);
  await app.page.getByTestId("copilot-assistant-message").nth(answers - 1).waitFor();
  await app.ready();
}

test("a visitor chats, signs in and goes on in that thread, and a second visitor sees none of it", async (t) => {
  const [visitor, second, alice] = await Promise.all([newVisitor(), newVisitor(), tokenFor("alice")]);
  const app = await open(t, { token: visitor });
  await converse(app, "before signing in", 1);
  const claim = { method: "POST", headers: { ...bearer(alice), "content-type": "application/json" }, body: JSON.stringify({ token: visitor }) };
  await app.page.evaluate(([url, request, token]) => fetch(url, request).then(() => window.setToken(token)), [`${nginx.url}/v1/visitors/claim`, claim, alice]);
  await converse(app, "after signing in", 2);
  await app.assertNoErrors();

  const { messages } = (await gateway.request("GET", `/v1/threads/${app.threadId}/messages`, undefined, bearer(alice))).body;
  assert.deepEqual(messages.filter(({ role }) => role === "user").map(({ content }) => content), ["before signing in", "after signing in"]);
  assert.deepEqual([await idsOf(bearer(alice)), await idsOf(bearer(second))], [[app.threadId], []]);
  const other = await open(t, { token: second, threadId: app.threadId });
  assert.deepEqual([await other.transcript(), await other.page.getByTestId(app.threadId).count()], [[], 0]);
});

test("a page signs in by cookie alone, and a page on another origin cannot use that cookie", async (t) => {
  const token = await tokenFor("carol");
  const app = await open(t, { token: "", cookies: [{ name: "session", value: token, url: nginx.url, httpOnly: true }] });
  await converse(app, "by cookie", 1);
  await app.assertNoErrors();

  await app.page.goto(elsewhere);
  const outcome = await app.page.evaluate(async (url) => {
    const form = new FormData();
    form.set("file", new File(["planted"], "a.txt"));
    await fetch(`${url}/v1/files/upload`, { method: "POST", body: form, credentials: "include", mode: "no-cors" }).catch(() => {});
    return fetch(`${url}/v1/threads`, { credentials: "include" }).then((response) => response.text(), () => "unreadable");
  }, nginx.url);
  const { files } = (await gateway.request("GET", "/v1/files", undefined, bearer(token))).body;
  assert.deepEqual([outcome, files, await idsOf(bearer(token))], ["unreadable", [], [app.threadId]]);
});

test("nginx's auth_request signs a user in with groups, whatever the client claims", async () => {
  const forged = { "x-auth-request-user": "alice" };
  assert.equal((await fetch(`${signingIn.url}/v1/agents`, { headers: forged })).status, 401);
  const { caller, operator } = await (await fetch(`${signingIn.url}/v1/agents`, { headers: { ...forged, cookie: "sso=dana" } })).json();
  assert.deepEqual([caller, operator], ["proxy:dana", true]);
});

test("with no auth, the playground is a visitor of its own, and the printed link shows every thread", async (t) => {
  const plain = await startGateway("");
  t.after(() => plain.stop());
  const [, link] = await plain.waitForLog(/playground at (\S+)\n/);
  const tab = async (url, text) => {
    const { page } = await openTab(t, site.browser);
    await page.goto(url);
    await page.getByText("POST /v1/ag-ui/demo").waitFor();
    await page.getByLabel("Message", { exact: true }).fill(text);
    await page.keyboard.press("Enter");
    await page.locator("#threads").getByText(text).waitFor();
    return page;
  };
  const first = await tab(plain.url, "first visitor");
  const second = await tab(plain.url, "second visitor");
  assert.equal(await second.getByText("first visitor").count(), 0);
  await first.reload();
  await first.locator("#threads").getByText("first visitor").waitFor();

  const operator = await tab(link, "the operator");
  await operator.locator("#threads").getByText("second visitor").waitFor();
  assert.doesNotMatch(operator.url(), /token/);
});
