import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

/** A loopback address that was free just now, for a program that cannot be given port 0. */
export async function freeAddress(): Promise<string> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return `127.0.0.1:${port}`;
}
