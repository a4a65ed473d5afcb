import { type ChannelOptions, Status } from "nice-grpc";
import { type Endpoint, open } from "./endpoint.js";
import { ApiError, FatalError } from "./errors.js";
import type { Evaluator } from "./evaluator.js";
import * as pb from "./gen/index.ae_grpc.v1alpha.js";

const LASTING = [Status.UNIMPLEMENTED, Status.FAILED_PRECONDITION];

/** A connection to `ae sidecar`, which runs one task's candidates confined. */
export interface Sidecar {
  /** A worker waits for a sidecar that is down, and ends if the sidecar refuses it or cannot use its task. */
  evaluate: Evaluator;
  /** Ends the connection. */
  close(): void;
}

/**
 * Returns a client of the sidecar, which connects at its first call. What the endpoint leaves out
 * comes from AE_SIDECAR, AE_SIDECAR_TOKEN and so on, as for `connect`.
 */
export function connectSidecar(endpoint: Endpoint = {}, options: ChannelOptions = {}): Sidecar {
  const { service, close } = open("AE_SIDECAR", endpoint, options);
  const { evaluateProgram } = service(pb.EvaluatorServiceDefinition);
  const evaluate: Evaluator = async (program, signal) => {
    try {
      return (await evaluateProgram({ program }, { signal })).result!;
    } catch (error) {
      if (error instanceof ApiError && (error.refused || LASTING.includes(error.code))) {
        throw new FatalError(`The sidecar cannot serve this worker. ${error.message}`, { cause: error });
      }
      throw error;
    }
  };
  return { evaluate, close };
}
