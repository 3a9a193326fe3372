// LangGraph's JavaScript server.
import { testBothServers } from "./both.js";
import { useWorld } from "./world.js";

const world = useWorld("javascript");
// The adapter asks for each graph's schema, which this server takes minutes to work out with the TypeScript compiler.
world.schema = { properties: { messages: {}, steps: {} } };

testBothServers(world);
