// JWT auth for a gateway under test: add `jwt.config` to its config and `jwt.env` to its environment.
import assert from "node:assert/strict";
import { gatewayCommand } from "./gateway.js";

export const jwt = {
  config: `
    [auth.jwt]
    secret_env = "JWT_SECRET"
  `,
  env: { JWT_SECRET: "a secret that only these tests use" },
};

/** A token from the gateway's own `token` command. */
export async function tokenFor(subject, ...scopes) {
  const config = `${jwt.config}\n[agents.demo]\nkind = "demo"`;
  const { status, output } = await gatewayCommand(config, ["token", "--sub", subject, ...scopes.flatMap((scope) => ["--scope", scope])], { env: jwt.env });
  assert.equal(status, 0, output);
  return output.trim();
}
