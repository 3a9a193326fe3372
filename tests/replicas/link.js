// The network between one replica and PostgreSQL, which a test can break in several ways.
import { once } from "node:events";
import { connect, createServer } from "node:net";

export async function startLink(databasePort) {
  const connections = new Set();
  /** What becomes of a new connection: "open", "refused" or "silent". */
  let fate = "open";
  let lostCommit;

  function carry(replica) {
    const database = connect(databasePort, "127.0.0.1");
    const connection = { silent: fate === "silent", close: () => [replica, database].forEach((end) => end.destroy()) };
    connections.add(connection);
    let onAnswer;
    replica.on("data", (bytes) => {
      if (connection.silent) return;
      if (lostCommit && bytes.includes(lostCommit.at)) {
        onAnswer = lostCommit.onAnswer;
        lostCommit = undefined;
      }
      database.write(bytes);
    });
    database.on("data", (bytes) => {
      if (onAnswer) {
        connection.close();
        onAnswer();
      } else if (!connection.silent) replica.write(bytes);
    });
    for (const end of [replica, database]) end.setNoDelay().on("error", () => {});
    replica.on("close", connection.close).on("close", () => connections.delete(connection));
    database.on("close", () => connection.silent || connection.close());
  }

  const server = createServer((replica) => (fate === "refused" ? replica.destroy() : carry(replica)));
  await once(server.listen(0, "127.0.0.1"), "listening");

  const link = {
    port: server.address().port,
    get size() {
      return connections.size;
    },
    /** Closes every connection, and refuses new ones. */
    cut() {
      fate = "refused";
      for (const connection of connections) connection.close();
    },
    /** The connections that are open stay open, and carry nothing ever again. */
    silence({ newOnesToo = false } = {}) {
      if (newOnesToo) fate = "silent";
      for (const connection of connections) connection.silent = true;
    },
    /** New connections work again. */
    mend() {
      fate = "open";
    },
    /** PostgreSQL applies the next commit that has the text `at`, and its answer never arrives. Resolves when that has happened. */
    loseCommitAnswer({ at = "COMMIT\0", thenCut = false } = {}) {
      return new Promise((resolve) => {
        lostCommit = { at, onAnswer: () => resolve(thenCut && link.cut()) };
      });
    },
    stop() {
      link.cut();
      server.close();
    },
  };
  return link;
}
