// One gateway agent for each model API, all on the same server.

export const modelKinds = ["openai-chat", "openai-responses", "anthropic"];

/** A config whose agents are named after their kinds, with `suffix`. Each has `keys` besides. */
export function modelAgents(serverUrl, model, suffix = "", keys = "") {
  const agent = (kind) => `
    [agents.${kind}${suffix}]
    kind = "${kind}"
    url = "${serverUrl}${kind === "anthropic" ? "" : "/v1"}"
    model = "${model}"
    ${keys}
  `;
  return modelKinds.map(agent).join("");
}

export const weatherTool = {
  name: "get_weather",
  description: "The weather in a city",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};
