/** Connects to an ae-grpc proxy, and runs workers that score its candidates. */

export { Status } from "nice-grpc";
export { type Client, connect, serviceConfig } from "./client.js";
export type { Endpoint } from "./endpoint.js";
export { ApiError } from "./errors.js";
export { type Evaluator, type Outcome, failure, scores } from "./evaluator.js";
export * as pb from "./gen/index.ae_grpc.v1alpha.js";
export * as google from "./gen/index.google.js";
export type { Logger } from "./retry.js";
export { type Sidecar, connectSidecar } from "./sidecar.js";
export { type WorkerOptions, serve } from "./worker.js";
