// Preloaded into Portkey, which has no host flag: it listens on loopback, and may call only the upstream.
const net = require("node:net");

const upstream = new URL(process.env.BENCH_UPSTREAM);
const { listen } = net.Server.prototype;
const { connect } = net.Socket.prototype;

net.Server.prototype.listen = function (port, ...rest) {
  if (typeof port !== "number") throw new Error("expected listen(port, ...)");
  return listen.call(this, port, "127.0.0.1", ...rest.filter((value) => typeof value === "function"));
};

net.Socket.prototype.connect = function (...args) {
  const [{ host, port }] = args.flat(); // net.connect() passes its arguments as one array
  if (host !== upstream.hostname || String(port) !== upstream.port) {
    console.error(`refused a call to ${host}:${port}`);
    process.exit(1); // Portkey would swallow an exception
  }
  return connect.apply(this, args);
};
