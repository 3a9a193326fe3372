// Child processes that live no longer than the test file that started them.
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const running = new Set();
const folders = [];

process.on("exit", () => {
  for (const child of running) child.signal("SIGKILL");
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** A new folder that is removed when the tests end. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), "agui-gateway-e2e-"));
  folders.push(folder);
  return folder;
}

/**
 * A loopback port that stays free until a program binds it, and while that program restarts. It is below the range
 * that the kernel hands to outgoing connections, and holding its UDP namesake keeps other test files off it.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(20_000, 32_000);
    try {
      await once(createSocket("udp4").unref().bind(port, "127.0.0.1"), "listening");
      const server = createServer().listen(port, "127.0.0.1");
      await once(server, "listening");
      await once(server.close(), "close");
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

/** Polls until `check` gives something truthy, and returns that. The limit only ends a test that would hang. */
export async function eventually(what, check, limitMs = 120_000) {
  const deadline = Date.now() + limitMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(50);
  }
}

/** A program in a process group of its own, with stdout and stderr collected in `output`. */
export class Child {
  output = "";
  #process;
  #closed;

  constructor(command, args, { cwd, env } = {}) {
    this.command = command;
    this.#process = spawn(command, args, {
      cwd,
      env: { ...process.env, ...env },
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    for (const stream of [this.#process.stdout, this.#process.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => (this.output += text));
    }
    this.#process.on("error", (error) => (this.output += error.message));
    running.add(this);
    this.#closed = new Promise((resolve) => this.#process.on("close", resolve)).then((status) => {
      running.delete(this);
      return status;
    });
  }

  /** Like `eventually`, but fails with the program's output if it exits first. */
  waitFor(what, check) {
    return eventually(what, () => {
      if (!running.has(this)) throw new Error(`${this.command} exited before ${what}:\n${this.output}`);
      return check();
    });
  }

  /** Resolves to the exit status. */
  exited() {
    return this.#closed;
  }

  signal(name) {
    if (!running.has(this)) return;
    try {
      process.kill(-this.#process.pid, name);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }

  stop(signal = "SIGKILL") {
    this.signal(signal);
    return this.#closed;
  }
}
