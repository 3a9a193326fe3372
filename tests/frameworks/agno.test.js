import { clientOf, startPython, testMatrix, useWorld } from "./matrix.js";

const world = useWorld(
  (env) => startPython("FRAMEWORKS_PYTHON", "python", ["uvicorn", "agno_app:app"], env),
  (url) => `
    [agents.agno]
    kind = "ag-ui"
    url = "${url}/agui"

    [agents.listed]
    kind = "ag-ui"
    url = "${url}/agui"
    server_tools = ["weather", "refund"]`,
);

const agno = {
  direct: (url) => clientOf(`${url}/agui`),
  decide: (page, { approved }) => page.giveResult("refund", JSON.stringify({ accepted: approved })),
  lacks: { edit: "Agno takes no edited arguments" },
  differences: {
    approve: {
      why: "Agno gives the call a second result, and the gateway puts that in place of the page's yes",
      gateway: ({ messages }) => ({ messages: messages.filter((line) => line !== 'tool: {"accepted":true}') }),
    },
  },
};

testMatrix(world, { ...agno, name: "Agno", agent: "agno" });
testMatrix(world, { ...agno, name: "Agno, with server_tools", agent: "listed" });
