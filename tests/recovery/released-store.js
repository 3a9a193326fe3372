// A store of format 2, with the rows that its release left of a detached LangGraph run.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { tempFolder } from "../e2e/support/process.js";
import { pythonProgram } from "../e2e/support/server.js";

const fixture = (name) => fileURLToPath(new URL(`../fixtures/released/format-2/${name}`, import.meta.url));

const rowsOf = (run) => readFileSync(fixture("detached-run.sql"), "utf8").replace(/\$\{(\w+)\}/g, (_, name) => run[name]);

/** `run` has a value for each placeholder of the rows. Returns the store's URL. */
export function plantInSqlite(run) {
  const file = join(tempFolder(), "released.db");
  writeFileSync(file, readFileSync(fixture("sqlite.db")));
  const lease = run.isHandedOver ? "" : `INSERT INTO leases VALUES (100, '${run.token}');`;
  // Node 20 has no SQLite.
  const script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.stdin.read()); db.close()";
  execFileSync(pythonProgram("GRAPHS_PYTHON"), ["-c", script, file], { input: rowsOf(run) + lease });
  return `sqlite://${file}`;
}

/** Likewise in a new database. A killed replica's lease is still live, as it is in a real upgrade. */
export function plantInPostgres(run, postgres) {
  const database = `released_${randomUUID().replaceAll("-", "")}`;
  postgres.sql("postgres", `CREATE DATABASE ${database}`);
  postgres.sql(database, `\\i '${fixture("postgres.sql")}'`);
  const lease = run.isHandedOver ? "" : `INSERT INTO leases VALUES (100, '${run.token}', 'jwt:alice', now() + interval '3 seconds');`;
  postgres.sql(database, `UPDATE leases SET expires_at = least(expires_at, now()); ${rowsOf(run)} ${lease}`);
  return postgres.url.replace("/postgres?", `/${database}?`);
}
