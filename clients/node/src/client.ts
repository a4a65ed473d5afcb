import type { ChannelOptions } from "nice-grpc";
import { type Connection, type Endpoint, open } from "./endpoint.js";
import * as pb from "./gen/index.ae_grpc.v1alpha.js";
import config from "./gen/service_config.js";

/** Each method's deadline and retries, as all of the proxy's clients have them. */
export const serviceConfig = JSON.stringify(config);

/** The methods of ProxyService, which reject with an `ApiError`, and a way to the other services. */
export type Client = pb.ProxyServiceClient & Connection;

/**
 * Returns a client of the proxy, which connects at its first call. What the endpoint leaves out
 * comes from AE_PROXY, AE_PROXY_TOKEN, AE_PROXY_TOKEN_FILE, AE_PROXY_TLS and AE_PROXY_CA_FILE.
 */
export function connect(endpoint: Endpoint = {}, options: ChannelOptions = {}): Client {
  const connection = open("AE_PROXY", endpoint, {
    "grpc.service_config": serviceConfig,
    // A waiting call would not otherwise notice that the proxy's machine is gone.
    "grpc.keepalive_time_ms": 60_000,
    ...options,
  });
  return { ...connection.service(pb.ProxyServiceDefinition), ...connection };
}
