// Two gateways on a real PostgreSQL, behind a real nginx.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chownSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startGateway } from "../e2e/support/gateway.js";
import { Child, freePort, tempFolder } from "../e2e/support/process.js";
import { startPuppet } from "../e2e/support/puppet.js";
import { jwt } from "../e2e/support/tokens.js";

const NOBODY = 65534;

export async function startPostgres() {
  const programs = execFileSync("pg_config", ["--bindir"], { encoding: "utf8" }).trim();
  const [cwd, port] = [tempFolder(), await freePort()];
  // PostgreSQL refuses to run as root.
  const demotion = process.getuid() === 0 ? [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups"] : [];
  if (demotion.length > 0) chownSync(cwd, NOBODY, NOBODY);
  const spawn = (program, args) =>
    new Child("setpriv", [...demotion, join(programs, program), "-D", "data", ...args], { cwd, env: { LC_ALL: "C" } });

  const initdb = spawn("initdb", ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]);
  assert.equal(await initdb.exited(), 0, initdb.output);
  let server;
  const postgres = {
    port,
    /** Runs a statement, and returns what it prints. */
    sql: (database, statement) =>
      execFileSync(join(programs, "psql"), ["-XAtq", "-h", "127.0.0.1", "-p", port, "-U", "postgres", "-c", statement, database], {
        encoding: "utf8",
        env: { ...process.env, PGOPTIONS: "-c search_path=agui_gateway,public" },
      }).trim(),
    url: `postgres://postgres@127.0.0.1:${port}/postgres?sslmode=disable`,
    async start() {
      server = spawn("postgres", ["-h", "127.0.0.1", "-p", String(port), "-k", ""]);
      await server.waitFor("it was ready", () => server.output.includes("ready to accept connections"));
    },
    /** An immediate shutdown, after which PostgreSQL has to recover from its log. */
    crash: () => server.stop("SIGQUIT"),
  };
  await postgres.start();
  return postgres;
}

/** PgBouncer in transaction mode, with so few of the server's sessions that they change hands all the time. */
async function startPooler(postgres) {
  const [folder, port] = [tempFolder(), await freePort()];
  const settings = `[databases]
* = host=127.0.0.1 port=${postgres.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
server_login_retry = 1
`;
  writeFileSync(join(folder, "pgbouncer.ini"), settings);
  const pooler = new Child("pgbouncer", [...(process.getuid() === 0 ? ["-u", "nobody"] : []), "pgbouncer.ini"], { cwd: folder });
  await pooler.waitFor("it listened", () => pooler.output.includes("process up"));
  return { url: postgres.url.replace(`:${postgres.port}/`, `:${port}/`), stop: () => pooler.stop() };
}

/** Replaces each text, which must be there: a config that has drifted from the test is a failure. */
export function replacing(config, replacements) {
  for (const [from, to] of Object.entries(replacements)) {
    assert.ok(config.includes(from), `the nginx config has no "${from}"`);
    config = config.replace(from, to);
  }
  return config;
}

export const shippedNginxConfig = readFileSync(new URL("../../deploy/nginx.conf", import.meta.url), "utf8");

/** Serves the contents of an `http` block, with the shipped config's addresses replaced by those of the test. */
export async function startNginx(config, replicas) {
  const [folder, port] = [tempFolder(), await freePort()];
  const addresses = replicas.map((replica, index) => [`gateway-${index + 1}:8080`, new URL(replica.url).host]);
  const site = replacing(config, { "listen 80;": `listen 127.0.0.1:${port};`, ...Object.fromEntries(addresses) });
  const temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map((use) => `${use}_temp_path ${use};`);
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${temporary.join(" ")} ${site} }`,
  );
  const nginx = new Child("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]);
  const url = `http://127.0.0.1:${port}`;
  await nginx.waitFor("it answered", () => fetch(`${url}/readyz`).then(({ status }) => status < 500, () => false));
  return { url, stop: () => nginx.stop() };
}

/** Both replicas have the agents `demo` and `puppet`. `toml` adds to their config; `server` to its [server] table. */
export async function startCluster({ server = "", toml = "", nginxConfig = shippedNginxConfig } = {}) {
  const [postgres, puppet] = await Promise.all([startPostgres(), startPuppet()]);
  const pooler = process.env.THROUGH_PGBOUNCER ? await startPooler(postgres) : undefined;
  const config = (index) => `
    [server]
    default_agent = "demo"
    trusted_proxies = ["127.0.0.1/32"]
    ${server}
    [store]
    url = "${(pooler ?? postgres).url}"
    ${jwt.config}
    ${toml}
    [agents.demo]
    kind = "demo"
    ${puppet.agent("puppet")}
    headers = { x-replica = "${index}" }
  `;
  // Together, so that both try to create the schema.
  const replicas = await Promise.all([0, 1].map((index) => startGateway(config(index), { env: jwt.env })));
  const nginx = await startNginx(nginxConfig, replicas);

  return {
    postgres,
    puppet,
    replicas,
    nginx,
    /** The replica that made a request to the puppet, and the other one. */
    replicasOf: ({ headers }) => ({ own: replicas[headers["x-replica"]], other: replicas[1 - headers["x-replica"]] }),
    stop: () => Promise.all([nginx.stop(), ...replicas.map((replica) => replica.stop()), pooler?.stop(), postgres.crash(), puppet.stop()]),
  };
}
