// PostgreSQL as managed services hand it out: shared with an application, and reached with libpq's options.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, chownSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { gatewayCommand, startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { startPostgres } from "./cluster.js";

let postgres, data;
const file = (name) => join(data, name);
const urlOf = (user, rest) => `postgres://${user}@127.0.0.1:${postgres.port}/${rest}`;

function certify(name, subject, authority) {
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", `${name}.key`];
  const signed = ["-CA", `${authority}.crt`, "-CAkey", `${authority}.key`, "-addext", "basicConstraints=CA:FALSE", "-addext", `subjectAltName=DNS:${subject}`];
  execFileSync("openssl", ["req", "-x509", ...key, "-subj", `/CN=${subject}`, "-out", `${name}.crt`, ...(authority ? signed : [])], { cwd: data, stdio: "pipe" });
  chownSync(file(`${name}.key`), statSync(data).uid, statSync(data).gid);
  chmodSync(file(`${name}.key`), 0o600);
}

before(async () => {
  postgres = await startPostgres();
  const sql = (statement) => postgres.sql("postgres", statement);
  data = sql("SHOW data_directory");
  certify("ca", "authority");
  certify("stranger", "authority");
  certify("server", "db.internal", "ca");
  certify("client", "certified", "ca");
  sql("CREATE ROLE keyed LOGIN SUPERUSER PASSWORD 'se:cret'; CREATE ROLE certified LOGIN SUPERUSER; CREATE ROLE anon");
  const rules = ["host all keyed 127.0.0.1/32 scram-sha-256", "hostssl all certified 127.0.0.1/32 cert", "host all postgres 127.0.0.1/32 trust"];
  writeFileSync(file("pg_hba.conf"), rules.join("\n"));
  ["ALTER SYSTEM SET ssl = on", "ALTER SYSTEM SET ssl_ca_file = 'ca.crt'", "SELECT pg_reload_conf()"].forEach(sql);
  await eventually("TLS is on", () => sql("SHOW ssl") === "on");
});
after(() => postgres?.crash());

async function assertServes(url, env) {
  const gateway = await startGateway(`[store]\nurl_env = "DATABASE_URL"`, { env: { DATABASE_URL: url, ...env } });
  await new Chat(gateway.endpoint()).say("Hello").finally(() => gateway.stop());
}

async function refusal(url) {
  const { status, output } = await gatewayCommand(`[store]\nurl = "${url}"`, ["--listen", "127.0.0.1:0"]);
  assert.notEqual(status, 0);
  return output;
}

test("a new store is closed to other roles, and leaves an application's tables alone", async () => {
  postgres.sql("postgres", "CREATE DATABASE app");
  const sql = (statement) => postgres.sql("app", statement);
  sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO anon; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO anon");
  sql("CREATE TABLE public.messages (note text); CREATE TABLE public.schema_version AS SELECT 99 AS version");
  await assertServes(urlOf("postgres", "app"));
  await assertServes(urlOf("postgres", "app"));
  assert.deepEqual([sql("SELECT count(*) FROM agui_gateway.messages"), sql("SELECT count(*) FROM public.messages")], ["4", "0"]);
  assert.throws(() => sql("SET ROLE anon; SELECT FROM agui_gateway.messages"), /permission denied/);
});

test("the password comes from where libpq looks", async () => {
  assert.match(await refusal(urlOf("keyed", "postgres")), /PGPASSWORD/);
  await assertServes(urlOf("keyed", "postgres"), { PGPASSWORD: "se:cret" });
  writeFileSync(file("passwords"), "elsewhere:*:*:keyed:wrong\r\n127.0.0.1:*:*:keyed:se\\:cret\r\n");
  await assertServes(urlOf("keyed", "postgres"), { PGPASSFILE: file("passwords") });
});

test("verify-ca takes a server by its address, but only from the named authority", async () => {
  await assertServes(urlOf("postgres", `postgres?sslmode=verify-ca&sslrootcert=${file("ca.crt")}`));
  await assertServes(urlOf("postgres", "postgres"), { PGSSLMODE: "verify-ca", PGSSLROOTCERT: file("ca.crt") });
  assert.match(await refusal(urlOf("postgres", `postgres?sslmode=verify-full&sslrootcert=${file("ca.crt")}`)), /verify-ca/);
  assert.match(await refusal(urlOf("postgres", `postgres?sslmode=verify-ca&sslrootcert=${file("stranger.crt")}`)), /certificate/);
  assert.match(await refusal(urlOf("postgres", "postgres?sslmode=require")), /ca_file/);
});

test("a client certificate signs in", async () => {
  const verified = `postgres?sslmode=verify-ca&sslrootcert=${file("ca.crt")}`;
  assert.match(await refusal(urlOf("certified", verified)), /client certificate/);
  await assertServes(urlOf("certified", `${verified}&sslcert=${file("client.crt")}&sslkey=${file("client.key")}`));
});

test("a password file that is rotated is read again for the next connection", async () => {
  const sql = (statement) => postgres.sql("postgres", statement);
  writeFileSync(file("rotating"), "*:*:*:keyed:se\\:cret\n");
  const env = { DATABASE_URL: urlOf("keyed", "postgres"), PGPASSFILE: file("rotating") };
  const gateway = await startGateway(`[store]\nurl_env = "DATABASE_URL"`, { env });
  try {
    writeFileSync(file("rotating"), "*:*:*:keyed:next\n");
    sql("ALTER ROLE keyed PASSWORD 'next'");
    sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'keyed'");
    await eventually("the store is back", async () => (await gateway.request("GET", "/v1/threads/none")).status === 404);
  } finally {
    await gateway.stop();
    sql("ALTER ROLE keyed PASSWORD 'se:cret'");
  }
});

test("a URL that was written for libpq or Prisma is honoured", async () => {
  postgres.sql("postgres", "CREATE DATABASE prisma");
  await assertServes(urlOf("postgres", "prisma?schema=Chat's&connection_limit=5&gssencmode=disable&target_session_attrs=primary"));
  assert.equal(postgres.sql("prisma", `SELECT count(*) FROM "Chat's".messages`), "2");
});

test("a certificate of version 1 is named as the cause", async () => {
  const openssl = (...args) => execFileSync("openssl", args, { cwd: data, stdio: "pipe" });
  // OpenSSL makes one only on request since 3.2, and before that whenever there are no extensions.
  const asVersion1 = spawnSync("openssl", ["req", "-help"], { encoding: "utf8" }).stderr.includes("-x509v1") ? "-x509v1" : "-x509";
  openssl("req", asVersion1, "-config", "/dev/null", "-key", "server.key", "-subj", "/CN=db.internal", "-out", "old.crt");
  const sql = (statement) => postgres.sql("postgres", statement);
  ["ALTER SYSTEM SET ssl_cert_file = 'old.crt'", "SELECT pg_reload_conf()"].forEach(sql);
  await eventually("the certificate is in use", () => sql("SHOW ssl_cert_file") === "old.crt");
  assert.match(await refusal(urlOf("postgres", `postgres?sslmode=verify-ca&sslrootcert=${file("old.crt")}`)), /X\.509 version 1/);
});
