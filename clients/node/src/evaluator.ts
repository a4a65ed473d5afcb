import type * as pb from "./gen/index.ae_grpc.v1alpha.js";

// Well below the 1 MiB that a result may take, since a candidate can write any amount.
const MAX_FAILURE_LENGTH = 100_000;

/** A `pb.Result` without the candidate's name and lock token, which the worker adds. */
export type Outcome = Parameters<typeof pb.Result.create>[0] & {};

/**
 * Scores one candidate. It must leave the event loop free, or the lease is not renewed.
 *
 * Whatever a candidate can cause is a `failure`, which is recorded with a penalty. To throw says
 * that the worker itself is broken: the candidate goes back unscored, and the worker backs off.
 * It must settle soon after the signal comes, and what it returns then is ignored.
 */
export type Evaluator = (program: pb.AlphaEvolveProgram, signal: AbortSignal) => Outcome | Promise<Outcome>;

/** Returns the result of a candidate that ran, with each metric as it was measured. */
export function scores(values: Record<string, number>): Outcome {
  return { measurements: Object.entries(values).map(([metric, value]) => ({ metric, value })) };
}

/** Returns the result of a candidate that failed. The reason goes to the model. A long one loses its middle. */
export function failure(reason: string): Outcome {
  const half = MAX_FAILURE_LENGTH / 2;
  const kept = reason.length > MAX_FAILURE_LENGTH ? `${reason.slice(0, half)}\n...\n${reason.slice(-half)}` : reason;
  return { failure: Buffer.from(kept).toString() }; // It mends a character that was cut in two.
}
