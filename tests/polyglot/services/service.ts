// A service outside the repository, which scores through a sidecar. Its argument is its options.
import { connect, connectSidecar, serve } from "@ae-grpc/client";

const stop = new AbortController();
process.once("SIGTERM", () => stop.abort());

const [proxy, sidecar] = [connect(), connectSidecar()];
await serve(proxy, { evaluate: sidecar.evaluate, signal: stop.signal, ...JSON.parse(process.argv[2]) });
proxy.close();
sidecar.close();
