// The way from the gateway to an upstream, through real servers.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { after, before, it } from "node:test";
import { startGateway } from "../support/gateway.js";
import { Child, eventually, freePort, tempFolder } from "../support/process.js";
import { startPuppet } from "../support/puppet.js";

const folder = tempFolder();
let puppet, puppetPort, nginx, nginxPort;

before(async () => {
  const subject = ["-subj", "/CN=upstream", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"];
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"];
  execFileSync("openssl", ["req", "-x509", ...key, ...subject, "-out", "cert.pem"], { cwd: folder, stdio: "ignore" });
  [puppet, nginxPort] = await Promise.all([startPuppet(), freePort()]);
  [, puppetPort] = /127\.0\.0\.1:(\d+)/.exec(puppet.agent("any"));
  const temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map((use) => `${use}_temp_path ${use};`);
  // nginx allows 128 streams on a connection, unless it is told otherwise.
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events { worker_connections 1000; }
    http { access_log off; ${temporary.join(" ")} server {
      listen 127.0.0.1:${nginxPort} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem;
      location / {
        proxy_pass http://127.0.0.1:${puppetPort}; proxy_http_version 1.1; proxy_buffering off;
        proxy_set_header x-protocol $server_protocol; proxy_set_header x-connection $connection;
      }
    } }`,
  );
  await startNginx();
});
after(() => Promise.all([nginx.stop(), puppet.stop()]));

function listens(port) {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect").then(() => socket.destroy(), () => false);
}

async function startNginx() {
  nginx = new Child("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]);
  await nginx.waitFor("it listened", () => listens(nginxPort));
}

async function gatewayFor(t, keys, options) {
  const config = `[store]\nurl = "memory"\n[agents.a]\nmodel = "m"\nretries = 0\nca_file = "${folder}/cert.pem"\n${keys}`;
  const gateway = await startGateway(config, options);
  t.after(() => gateway.stop());
  return gateway;
}

/** Starts a run and waits until the upstream has it. `end()` answers it, and checks what the caller got. */
async function open(gateway) {
  const id = randomUUID();
  const body = JSON.stringify({ threadId: id, runId: id, messages: [{ id, role: "user", content: id }] });
  const response = await fetch(gateway.endpoint(), { method: "POST", headers: { "content-type": "application/json" }, body });
  const events = response.text();
  const failed = events.then((text) => assert.fail(`the run ended early: ${text}`));
  const reply = await Promise.race([puppet.replyTo(id), failed]);
  return {
    headers: reply.headers,
    async end() {
      reply.say("Hello").finish();
      assert.match(await events, /"delta":"Hello".*RUN_FINISHED/s);
    },
  };
}

it("an HTTP/2 upstream takes more runs at once than one connection may carry", { timeout: 60_000 }, async (t) => {
  const gateway = await gatewayFor(t, `url = "https://127.0.0.1:${nginxPort}/v1"`);
  const runs = [await open(gateway)];
  while (runs.length < 300) runs.push(...(await Promise.all(Array.from({ length: 23 }, () => open(gateway)))));
  assert.deepEqual(new Set(runs.map(({ headers }) => headers["x-protocol"])), new Set(["HTTP/2.0"]));
  assert.ok(new Set(runs.map(({ headers }) => headers["x-connection"])).size < 50, "connections are shared");
  await Promise.all(runs.map((run) => run.end()));
});

it("a shared connection that has closed costs no run", async (t) => {
  const gateway = await gatewayFor(t, `url = "https://127.0.0.1:${nginxPort}/v1"`);
  await (await open(gateway)).end();
  await nginx.stop();
  await startNginx();
  await (await open(gateway)).end();
});

it("a proxy with a password carries plain requests, and TLS in a tunnel", async (t) => {
  const port = await freePort();
  writeFileSync(join(folder, "proxy.conf"), `Listen 127.0.0.1\nPort ${port}\nBasicAuth me secret\nLogFile "${folder}/proxy.log"\n`);
  const proxy = new Child("tinyproxy", ["-d", "-c", join(folder, "proxy.conf")]);
  t.after(() => proxy.stop());
  await proxy.waitFor("it listened", () => listens(port));
  const requests = {
    [`http://127.0.0.1:${puppetPort}/v1`]: `POST http://127.0.0.1:${puppetPort}/v1/chat/completions`,
    [`https://127.0.0.1:${nginxPort}/v1`]: `CONNECT 127.0.0.1:${nginxPort}`,
  };
  for (const [url, request] of Object.entries(requests)) {
    const run = await open(await gatewayFor(t, `url = "${url}"\nproxy = "http://me:secret@127.0.0.1:${port}"`));
    assert.equal(run.headers["proxy-authorization"], undefined);
    await run.end();
    await eventually(`the proxy to log ${request}`, () => readFileSync(join(folder, "proxy.log"), "utf8").includes(request));
  }
});

it("a host name whose first address is silent is reached at its second", async (t) => {
  // A listener whose queue is full lets further connections wait, as a host that is down does.
  const fullQueue = `
import signal, socket
listener = socket.create_server(("127.0.0.2", ${puppetPort}), backlog=0)
waiting = socket.create_connection(listener.getsockname())
print("silent", flush=True)
signal.pause()`;
  const silent = new Child("python3", ["-c", fullQueue]);
  t.after(() => silent.stop());
  await silent.waitFor("its queue was full", () => silent.output.includes("silent"));
  writeFileSync(join(folder, "hosts"), "127.0.0.2 twice.test\n127.0.0.1 twice.test\n");
  const env = { LD_PRELOAD: "libnss_wrapper.so", NSS_WRAPPER_HOSTS: join(folder, "hosts") };
  const gateway = await gatewayFor(t, `url = "http://twice.test:${puppetPort}/v1"\nconnect_timeout = "4s"`, { env });
  await (await open(gateway)).end();
});
