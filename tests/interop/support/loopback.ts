// Preloaded with `node --import` into programs that would listen on every interface: binds them to
// 127.0.0.1 and prints the address, which some do not tell when given port 0.

import dns from "node:dns";
import { type AddressInfo, Server } from "node:net";

const LOOPBACK = "127.0.0.1";
const { listen } = Server.prototype;
const { lookup } = dns;

type Found = (error: null, addresses: dns.LookupAddress[]) => void;

Server.prototype.listen = function (this: Server, ...args: unknown[]) {
  const [port] = args;
  if (!/^\d+$/.test(String(port))) throw new Error(`cannot keep listen(${JSON.stringify(port)}) on loopback`);

  this.once("listening", () => console.error(`listening on ${LOOPBACK}:${(this.address() as AddressInfo).port}`));
  const callbacks = args.filter((arg) => typeof arg === "function");

  // Naming a host makes Node bind only after a lookup, but callers that name none read `address()`
  // straight away. Answering the lookup on the spot keeps the bind synchronous.
  Object.assign(dns, {
    lookup: (_host: string, _options: unknown, found: Found) => found(null, [{ address: LOOPBACK, family: 4 }]),
  });
  try {
    return Reflect.apply(listen, this, [Number(port), LOOPBACK, ...callbacks]);
  } finally {
    Object.assign(dns, { lookup });
  }
};
