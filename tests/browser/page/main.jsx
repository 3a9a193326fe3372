// An ordinary CopilotKit app. The query string names the runtime, token, agent and thread; `window` gets what tests read.
import {
  CopilotChat,
  CopilotKitProvider,
  useAgent,
  useConfigureSuggestions,
  useFrontendTool,
  useInterrupt,
  useThreads,
} from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { z } from "zod";

const { runtimeUrl, token, agentId, threadId, transport, suggest } = Object.fromEntries(new URLSearchParams(location.search));
window.copilotErrors = [];

function Form({ schema, onAnswer }) {
  return (
    <form action={(fields) => onAnswer(Object.fromEntries(fields))}>
      {Object.keys(schema?.properties ?? {}).map((name) => (
        <input key={name} name={name} aria-label={name} />
      ))}
      <button>Answer</button>
    </form>
  );
}

/** As in docs/tools.md. */
function connect({ url, server }) {
  const gateway = new URL(runtimeUrl).origin;
  const popup = window.open(url);
  return new Promise((resolve, reject) => {
    addEventListener("message", async ({ origin, source, data }) => {
      if (origin !== gateway || source !== popup || data.type !== "agui-connection") return;
      popup.close();
      if (!data.code) return resolve();
      const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
      const body = JSON.stringify({ code: data.code, state: data.state });
      const response = await fetch(`${gateway}/v1/connections/${server}`, { method: "POST", headers, body });
      if (response.ok) resolve();
      else reject(new Error("The account was not connected."));
    });
  });
}

function Chat() {
  const { agent } = useAgent({ agentId });
  const [colours, setColours] = useState([]);
  window.agent = agent;

  useFrontendTool({
    name: "set_colour",
    description: "Sets the colour of the page",
    parameters: z.object({ colour: z.string() }),
    handler: async ({ colour }) => {
      setColours((earlier) => [...earlier, colour]);
      return `the page is now ${colour}`;
    },
  });

  useConfigureSuggestions(
    suggest ? { instructions: "Offer follow-ups", providerAgentId: agentId, consumerAgentId: agentId, available: "after-first-message" } : null,
  );

  useInterrupt({
    agentId,
    render: ({ interrupt, resolve }) => (
      <section data-testid="approval">
        <p>{interrupt.message}</p>
        <button onClick={() => resolve({ approved: true })}>Approve</button>
        <button onClick={() => resolve({ approved: false })}>Refuse</button>
        {interrupt.metadata?.value?.connect && <button onClick={() => connect(interrupt.metadata.value).then(() => resolve({}))}>Connect</button>}
        {!interrupt.responseSchema?.properties?.approved && <Form schema={interrupt.responseSchema} onAnswer={resolve} />}
      </section>
    ),
  });

  return (
    <main>
      <p data-testid="colours">{colours.join()}</p>
      <p data-testid="counter">counter: {agent.state?.counter ?? "none"}</p>
      <button onClick={() => agent.setState({ counter: 41 })}>Set the counter</button>
      <div style={{ height: 500 }}>
        <CopilotChat agentId={agentId} threadId={threadId} />
      </div>
    </main>
  );
}

function Threads() {
  const { threads, isLoading, renameThread, archiveThread, deleteThread } = useThreads({ agentId });
  return (
    <ul data-testid="threads" aria-busy={isLoading}>
      {threads.map(({ id, name }) => (
        <li key={id} data-testid={id}>
          <span>{name ?? "unnamed"}</span>
          <button onClick={() => renameThread(id, "Trip to Oslo")}>Rename</button>
          <button onClick={() => archiveThread(id)}>Archive</button>
          <button onClick={() => deleteThread(id)}>Delete</button>
        </li>
      ))}
    </ul>
  );
}

/** With no token it relies on the browser's session. `window.setToken` changes that while the page is open. */
function App() {
  const [bearer, setBearer] = useState(token);
  window.setToken = setBearer;
  return (
    <CopilotKitProvider
      runtimeUrl={runtimeUrl}
      headers={bearer ? { Authorization: `Bearer ${bearer}` } : {}}
      credentials={token ? undefined : "include"}
      useSingleEndpoint={transport === "single" || undefined}
      enableInspector={false}
      onError={({ error }) => window.copilotErrors.push(error.message)}
    >
      <Chat />
      <Threads />
    </CopilotKitProvider>
  );
}

createRoot(document.getElementById("root")).render(<App />);
