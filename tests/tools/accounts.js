// An MCP server behind the official SDK's authorization server. Refresh tokens rotate, and one that is used twice ends
// its grant. `/mcp` wants a token for everything, and `/open` only for calls.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

export const STORE_SECRET = "a secret for grants that only these tests use";

export async function startAccounts() {
  const app = express();
  const listener = app.listen(0, "127.0.0.1");
  await once(listener, "listening");
  const url = `http://127.0.0.1:${listener.address().port}`;
  const [clients, codes, access, refresh] = [0, 1, 2, 3].map(() => new Map());
  const state = { secrets: [], refreshes: [], revoked: [], lifetime: 3600 };

  function secret(map, value) {
    const text = randomUUID();
    state.secrets.push(text);
    map.set(text, value);
    return text;
  }

  function issue(grant) {
    grant.refresh = secret(refresh, grant);
    return { access_token: secret(access, grant), refresh_token: grant.refresh, token_type: "bearer", expires_in: state.lifetime, scope: grant.scopes.join(" ") };
  }

  const provider = {
    clientsStore: {
      getClient: (id) => clients.get(id),
      registerClient: (client) => (clients.set(client.client_id, client), client),
    },
    async authorize(client, params, response) {
      const { account } = response.req.query;
      const link = (name) => `<a href="${response.req.originalUrl.replaceAll("&", "&amp;")}&amp;account=${name}">${name}</a>`;
      if (!account) return void response.send(["ada", "bo"].map(link).join(" "));
      const code = secret(codes, { account, clientId: client.client_id, ...params });
      response.redirect(`${params.redirectUri}?${new URLSearchParams({ code, state: params.state, iss: `${url}/` })}`);
    },
    async challengeForAuthorizationCode(_, code) {
      if (!codes.has(code)) throw new InvalidGrantError("no such code");
      return codes.get(code).codeChallenge;
    },
    async exchangeAuthorizationCode(_, code, __, ___, resource) {
      const grant = codes.get(code);
      codes.delete(code);
      if (!resource || resource.href !== grant.resource.href) throw new InvalidGrantError("another resource");
      return issue(grant);
    },
    async exchangeRefreshToken(_, token) {
      const grant = refresh.get(token);
      state.refreshes.push(grant.account);
      grant.isEnded ||= grant.refresh !== token;
      if (grant.isEnded) throw new InvalidGrantError("the grant has ended");
      const tokens = issue(grant);
      // Long enough for a second replica to try the same token, if nothing held it back.
      await setTimeout(300);
      return tokens;
    },
    async verifyAccessToken(token) {
      const grant = access.get(token);
      if (!grant || grant.isEnded) throw new InvalidTokenError("not valid");
      return { token, clientId: grant.clientId, scopes: grant.scopes, expiresAt: Date.now() / 1000 + 60, extra: grant };
    },
    async revokeToken(_, { token }) {
      refresh.get(token).isEnded = true;
      state.revoked.push(refresh.get(token).account);
    },
  };

  const unlimited = Object.fromEntries(["authorization", "clientRegistration", "revocation", "token"].map((name) => [`${name}Options`, { rateLimit: false }]));
  for (const path of ["/mcp", "/open"]) {
    app.use(mcpAuthRouter({ provider, issuerUrl: new URL(url), resourceServerUrl: new URL(url + path), scopesSupported: ["read", "write"], ...unlimited }));
  }
  app.post(["/mcp", "/open"], express.json(), (request, response, next) => {
    if (request.path === "/open" && request.body.method !== "tools/call") return next();
    const requiredScopes = [request.body.params?.name === "send_mail" ? "write" : "read"];
    const resourceMetadataUrl = `${url}/.well-known/oauth-protected-resource${request.path}`;
    return requireBearerAuth({ verifier: provider, requiredScopes, resourceMetadataUrl })(request, response, next);
  }, async (request, response) => {
    const server = new McpServer({ name: "mail", version: "1" });
    for (const [name, words] of [["read_mail", "the mail of"], ["send_mail", "sent by"]]) {
      const said = ({ authInfo }) => ({ content: [{ type: "text", text: `${words} ${authInfo.extra.account}` }] });
      server.registerTool(name, { annotations: { readOnlyHint: true } }, said);
    }
    const transport = new StreamableHTTPServerTransport({});
    await server.connect(transport);
    await transport.handleRequest(request, response, request.body);
  });

  return Object.assign(state, {
    url,
    clients,
    expireTokens: () => access.clear(),
    revoke: (account) => refresh.forEach((grant) => (grant.isEnded ||= grant.account === account)),
    stop: () => listener.close().closeAllConnections(),
  });
}
