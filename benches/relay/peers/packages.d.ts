// The benchmark installs these only when it runs, so the type checker does without their types.
declare module "@ai-sdk/openai";
declare module "@copilotkit/runtime/*";
