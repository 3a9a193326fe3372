// Preloaded into a server that names no address to listen on, so that it listens on loopback only.
const { Server } = require("node:net");

const { listen } = Server.prototype;
Server.prototype.listen = function (port, onListening) {
  return listen.call(this, port, "127.0.0.1", onListening);
};
