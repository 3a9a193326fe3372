// Each user's own account, against the official SDK's authorization server. page.test.js does it in a browser.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { gatewayCommand, startGateway } from "../e2e/support/gateway.js";
import { eventually, freePort } from "../e2e/support/process.js";
import { jwt, tokenFor } from "../e2e/support/tokens.js";
import { STORE_SECRET, startAccounts } from "./accounts.js";
import { rule, startModel } from "./model.js";

const env = { ...jwt.env, STORE_SECRET };
let accounts, model, gateway, config, operator;

before(async () => {
  [accounts, model] = await Promise.all([startAccounts(), startModel()]);
  const port = await freePort();
  config = `
    [server]
    public_url = "http://127.0.0.1:${port}/"
    cors_origins = ["*", "https://app.example.com"]
    [store]
    secret_env = "STORE_SECRET"
    [log]
    level = "trace,rmcp=trace,hyper=off,hyper_util=off"
    [auth]
    allow_anonymous = true
    operator_permission = "operate"
    ${jwt.config}
    cookie = "session"
    [guards.digits]
    patterns = ['\\d{3}']
    [mcp.mail]
    url = "${accounts.url}/mcp"
    oauth = true
    [mcp.open]
    url = "${accounts.url}/open"
    oauth = { return_url = "https://app.example.com/connected" }
    ${model.agent("mail", 'mcp = ["mail"]\nguards = ["digits"]')}
    ${rule("mail", ["*_mail"], 'action = "allow"')}
    ${rule("mail", ["*"], 'action = "deny"')}
    ${model.agent("open", 'mcp = ["open"]')}
  `;
  gateway = await startGateway(config, { env, port });
  operator = { authorization: `Bearer ${await tokenFor("root", "operate")}` };
});
after(() => Promise.all([gateway?.stop(), accounts?.stop(), model?.stop()]));

const offered = () => model.requests.at(-1).tools?.map((tool) => tool.function.name);

/** The callback's address, once `account` has agreed at the link. */
async function agree(pause, account) {
  const response = await fetch(`${pause.metadata.value.url}&account=${account}`, { redirect: "manual" });
  return new URL(response.headers.get("location"));
}

class Person {
  static async signIn(token) {
    const name = randomUUID();
    token ??= await tokenFor(name);
    return Object.assign(new Person(), { name, token, headers: { authorization: `Bearer ${token}` } });
  }

  chat(agent = "mail") {
    return new Chat(gateway.endpoint(agent), { headers: this.headers });
  }

  finish(server, { searchParams }) {
    return gateway.request("POST", `/v1/connections/${server}`, { code: searchParams.get("code"), state: searchParams.get("state") }, this.headers);
  }

  async connections() {
    return (await gateway.request("GET", "/v1/connections", undefined, this.headers)).body.connections;
  }

  async link() {
    return (await this.chat().say("connect_mail {}")).interrupts[0];
  }

  async connect(account) {
    assert.equal((await this.finish("mail", await agree(await this.link(), account))).status, 200);
    return this;
  }
}

test("a server that lists nothing gets a stand-in, and its tools in the same run once the account is connected", async () => {
  const person = await Person.signIn();
  const chat = person.chat();
  let [pause] = (await chat.say("connect_mail {}")).interrupts;
  assert.deepEqual([offered(), pause.metadata.value.server, pause.metadata.value.connect], [["connect_mail"], "mail", true]);
  [pause] = (await chat.resolve(pause, {})).interrupts;

  const { body } = await person.finish("mail", await agree(pause, "ada"));
  assert.deepEqual([body.server, body.scopes, await person.connections()], ["mail", ["read"], [body]]);
  assert.match((await chat.resolve(pause, {})).text, /account is connected/);
  assert.deepEqual(offered(), ["read_mail", "send_mail"]);
  assert.equal((await chat.say("read_mail {}")).text, "got: the mail of ada");
});

test("a call that needs more scope pauses, and then goes on with both", async () => {
  const person = await (await Person.signIn()).connect("ada");
  const chat = person.chat();
  const [pause] = (await chat.say("send_mail {}")).interrupts;
  assert.deepEqual((await person.finish("mail", await agree(pause, "ada"))).body.scopes, ["read", "write"]);
  assert.equal((await chat.resolve(pause, {})).text, "got: sent by ada");
  assert.equal(accounts.clients.size, 1);
});

test("a link that is passed on puts nobody's account under the sender's name", async () => {
  const [sender, victim] = await Promise.all([Person.signIn(), Person.signIn()]);
  const callback = await agree(await sender.link(), "bo");
  for (const headers of [{}, { cookie: `session=${victim.token}` }]) {
    const page = await (await fetch(callback, { headers })).text();
    assert.match(page, /,\["https:\/\/app.example.com"]]/);
  }
  assert.equal((await victim.finish("mail", callback)).status, 403);
  assert.equal((await sender.finish("open", callback)).status, 422);
  assert.deepEqual([await sender.connections(), await victim.connections()], [[], []]);
});

test("with a cookie the callback finishes by itself, but not for an answer from another provider, nor twice", async () => {
  const person = await Person.signIn();
  const callback = await agree(await person.link(), "ada");
  const headers = { cookie: `session=${person.token}`, "sec-fetch-site": "cross-site" };
  const foreign = new URL(callback);
  foreign.searchParams.set("iss", "https://other.example.com/");
  const statuses = [];
  for (const url of [foreign, callback, callback]) statuses.push((await fetch(url, { headers })).status);
  assert.deepEqual([statuses, (await person.connections()).length], [[400, 200, 422], 1]);
});

test("a call of a server that lists its tools to anybody pauses, and the code can go to a page of the operator's", async () => {
  const person = await Person.signIn();
  const chat = person.chat("open");
  const [pause] = (await chat.say("read_mail {}")).interrupts;
  const returned = new URL((await fetch(await agree(pause, "bo"), { redirect: "manual" })).headers.get("location"));
  assert.equal(returned.origin + returned.pathname, "https://app.example.com/connected");
  await person.finish("open", { searchParams: new URLSearchParams(returned.hash.slice(1)) });
  assert.equal((await chat.resolve(pause, {})).text, "got: the mail of bo");
  assert.match((await new Chat(gateway.endpoint("open")).say("read_mail {}")).text, /only for users who have signed in/);
});

test("a token is renewed before it expires", async (context) => {
  context.after(() => (accounts.lifetime = 3600));
  accounts.lifetime = 1;
  const person = await (await Person.signIn()).connect("brief");
  accounts.lifetime = 3600;
  await eventually("a renewal", async () => {
    assert.equal((await person.chat().say("read_mail {}")).text, "got: the mail of brief");
    return accounts.refreshes.includes("brief");
  });
});

test("an owner ends a grant, an erasure ends another, and both are revoked and on record", async () => {
  const [owner, erased] = await Promise.all(["owner", "erased"].map(async (account) => (await Person.signIn()).connect(account)));
  const end = async () => (await gateway.request("DELETE", "/v1/connections/mail", undefined, owner.headers)).status;
  assert.deepEqual([await end(), await end()], [204, 404]);
  await owner.chat().say("hello");
  assert.deepEqual(offered(), ["connect_mail"]);

  const admin = async (method, { name }, rest = "") => (await gateway.request(method, `/v1/admin/callers/jwt:${name}${rest}`, undefined, operator)).body;
  const actions = (await admin("GET", owner, "/export")).audit.map(({ action }) => action).filter((action) => action.startsWith("account"));
  assert.deepEqual(actions, ["account_disconnect", "account_connect"]);
  const exported = await admin("GET", erased, "/export");
  assert.deepEqual(exported.connections, await erased.connections());
  assert.ok(!accounts.secrets.some((secret) => JSON.stringify(exported).includes(secret)));
  await admin("DELETE", erased);
  assert.deepEqual([await erased.connections(), accounts.revoked], [[], ["owner", "erased"]]);
});

test("a visitor's grant goes when the visitor is claimed", async () => {
  const { token } = (await gateway.request("POST", "/v1/visitors")).body;
  const visitor = await (await Person.signIn(token)).connect("ada");
  assert.equal((await visitor.chat().say("read_mail {}")).text, "got: the mail of ada");
  const heir = await Person.signIn();
  await gateway.request("POST", "/v1/visitors/claim", { token }, heir.headers);
  const { audit } = (await gateway.request("GET", `/v1/admin/callers/jwt:${heir.name}/export`, undefined, operator)).body;
  const left = await gateway.request("GET", `/v1/admin/callers/${audit.find((event) => event.visitor).visitor}/export`, undefined, operator);
  assert.deepEqual(left.body.connections, []);
});

test("no code or token is in the log or the store", () => {
  const files = readdirSync(gateway.folder).map((name) => readFileSync(join(gateway.folder, name), "latin1"));
  assert.ok(accounts.secrets.length > 0);
  assert.deepEqual(accounts.secrets.filter((secret) => [gateway.log, ...files].some((text) => text.includes(secret))), []);
});

test("check names what oauth needs, and the probe names the provider", async () => {
  const { output } = await gatewayCommand(config.replace(/public_url.*/, "").replace('secret_env = "STORE_SECRET"', ""), ["check"], { env });
  assert.match(output, /needs server.public_url[^]*needs store.secret_env/);
  const probed = await gatewayCommand(config.replaceAll(/url = "[^"]*\/v1"/g, `url = "${accounts.url}/v1"`), ["check", "--probe"], { env });
  assert.match(probed.output, /ok +mail with mcp.mail: each caller connects an account at http/);
});
