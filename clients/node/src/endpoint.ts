import { readFileSync } from "node:fs";
import { BlockList, isIP } from "node:net";
import { Channel, credentials } from "@grpc/grpc-js";
import { type ChannelOptions, type Client, type CompatServiceDefinition, createClientFactory } from "nice-grpc";
import { withDetails } from "./errors.js";
import { tokenFrom, withToken } from "./token.js";

const MAX_MESSAGE_BYTES = 64 << 20;
const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** How to reach a proxy or a sidecar. What is left out comes from the environment. */
export interface Endpoint {
  /** `HOST:PORT` or `unix:PATH`. */
  address?: string;
  /** It goes with every call. */
  token?: string;
  /** It holds the token if `token` is empty, and may be replaced while the client runs. */
  tokenFile?: string;
  /** PEM certificates to trust in place of the usual roots. It implies TLS. */
  caFile?: string;
  /**
   * On by default unless the address is on this machine, so that the token crosses the network in
   * clear only for a caller who asks for that, as behind a mesh that encrypts.
   */
  tls?: boolean;
}

export interface Connection {
  /** Returns a client of any service on this connection, such as `pb.SessionServiceDefinition`. */
  service<Service extends CompatServiceDefinition>(definition: Service): Client<Service>;
  /** Ends the connection. */
  close(): void;
}

/** Fills in what is left out from the variables whose names begin with `prefix`, and opens a channel. */
export function open(prefix: string, endpoint: Endpoint, options: ChannelOptions): Connection {
  const { env } = process;
  const address = (endpoint.address || env[prefix])?.trim();
  if (!address) throw new Error(`There is no address. Set ${prefix} to HOST:PORT or unix:PATH.`);
  const caFile = endpoint.caFile || env[`${prefix}_CA_FILE`];
  const tls = endpoint.tls ?? setting(`${prefix}_TLS`) ?? (Boolean(caFile) || !isLocal(address));
  const tokenFile = endpoint.tokenFile || env[`${prefix}_TOKEN_FILE`];
  const token = tokenFrom(endpoint.token || (tokenFile ? "" : env[`${prefix}_TOKEN`]), tokenFile);
  const transport = tls ? credentials.createSsl(caFile ? readFileSync(caFile) : null) : credentials.createInsecure();
  const channel = new Channel(address, transport, {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    // A server that has restarted must be found well within a lease.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    // None from DNS, whose look-up can take seconds.
    "grpc.service_config_disable_resolution": 1,
    // `http_proxy` would otherwise capture a local address too.
    "grpc.enable_http_proxy": isLocal(address) ? 0 : 1,
    ...options,
  });
  const factory = createClientFactory().use(withDetails).use(withToken(token));
  return { service: (definition) => factory.create(definition, channel), close: () => channel.close() };
}

/** Whether a gRPC address never leaves this machine. */
export function isLocal(address: string): boolean {
  if (address.startsWith("unix:")) return true;
  // Anything but HOST:PORT, such as a resolver's scheme, could name another host.
  const match = /^(?:\[(.+)\]|([^:]+)):\d+$/.exec(address);
  const host = match?.[1] ?? match?.[2] ?? "";
  const version = isIP(host);
  return version ? LOOPBACK.check(host, version === 6 ? "ipv6" : "ipv4") : host.toLowerCase() === "localhost";
}

function setting(name: string): boolean | undefined {
  const text = process.env[name];
  if (!text) return undefined;
  if (!/^(1|true|0|false)$/i.test(text)) throw new Error(`${name} is "${text}". Set it to 1 or 0.`);
  return /^(1|true)$/i.test(text);
}
