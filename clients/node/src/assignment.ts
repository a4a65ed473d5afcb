import { Status } from "nice-grpc";
import { ApiError, FatalError } from "./errors.js";
import type { Evaluator, Outcome } from "./evaluator.js";
import * as pb from "./gen/index.ae_grpc.v1alpha.js";
import { type Logger, retry, sleep } from "./retry.js";

/** How long a worker that is told to stop goes on trying to hand a result or a candidate back. */
export const PARTING_MS = 10_000;

/** One leased candidate, which gets a receipt or goes back. */
export class Assignment {
  private readonly over = new AbortController();
  private readonly lease: pb.ReleaseLeaseRequest;
  private releasing?: Promise<unknown>;

  constructor(
    private readonly proxy: pb.ProxyServiceClient,
    private readonly program: pb.AlphaEvolveProgram,
    private readonly log: Logger,
    private readonly parting: AbortSignal,
    private readonly onError: (error: unknown) => void,
  ) {
    this.lease = { name: program.name, lockToken: program.lockToken };
  }

  /** Says whether the proxy has the result. It never rejects. */
  async carryOut(evaluate: Evaluator, leaseMs: number, working: AbortSignal): Promise<boolean> {
    const { signal } = this.over;
    const cancel = () => this.over.abort();
    // The candidate goes back at once, however long the evaluator takes to notice.
    const release = () => void this.release();
    working.addEventListener("abort", cancel);
    signal.addEventListener("abort", release);
    const renewing = this.keepLease(leaseMs);
    let evaluated = false;
    try {
      working.throwIfAborted();
      const outcome = await evaluate(this.program, signal);
      signal.throwIfAborted();
      signal.removeEventListener("abort", release);
      evaluated = true;
      await this.record(outcome);
      return true;
    } catch (error) {
      if (evaluated || !(signal.aborted || working.aborted)) this.onError(error);
      cancel();
      await this.release();
      return false;
    } finally {
      working.removeEventListener("abort", cancel);
      cancel();
      await renewing;
    }
  }

  /** Renews until the lease is lost. The evaluation then goes on, as it may still be first. */
  private async keepLease(leaseMs: number): Promise<void> {
    const { signal } = this.over;
    const { name } = this.program;
    while (await sleep(signal, leaseMs / 3)) {
      try {
        if ((await retry(signal, this.log, this.proxy.renewLease, this.lease)).cancel) this.abandon();
      } catch (error) {
        const failure = error instanceof ApiError ? error : undefined;
        if (signal.aborted) return;
        if (failure && gone(failure)) return this.abandon();
        if (failure?.refused) return this.onError(refusal(failure));
        if (failure?.reason === pb.ErrorReason.ERROR_REASON_LEASE_LOST) {
          return this.log.warn(`${name}: The lease is lost, but a result is still welcome.`);
        }
        this.log.warn(`${name}: The lease was not renewed. ${error}`);
      }
    }
  }

  private abandon(): void {
    this.log.info(`${this.program.name}: The experiment is stopped or out of reach, so the evaluation is cancelled.`);
    this.over.abort();
  }

  private async record(outcome: Outcome): Promise<void> {
    // Anything else would be stored as the candidate's failure.
    if (!(outcome?.measurements || outcome?.evaluation || typeof outcome?.failure === "string")) {
      throw new TypeError("The evaluator must return scores(...) or failure(...).");
    }
    const { name, lockToken } = this.lease;
    const [parent] = name.split("/alphaEvolvePrograms/");
    const request = { parent, results: [{ ...outcome, program: name, lockToken }] };
    try {
      const [receipt] = (await retry(this.parting, this.log, this.proxy.recordEvaluations, request)).receipts;
      if (receipt.outcome === pb.Receipt_Outcome.OUTCOME_INVALID) {
        throw new Error(`The proxy refused the result. ${receipt.message}`);
      }
      this.log[receipt.message ? "warn" : "info"](`${name}: ${receipt.outcome} ${receipt.message}`.trim());
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (!gone(error)) throw error.refused ? refusal(error) : error;
      this.log.warn(`${name}: The experiment is out of reach, so the result is dropped. ${error.message}`);
    }
  }

  private release(): Promise<unknown> {
    const signal = this.parting.aborted ? this.parting : AbortSignal.timeout(PARTING_MS);
    this.releasing ??= retry(signal, this.log, this.proxy.releaseLease, this.lease).catch((error) =>
      this.log.warn(`${this.program.name}: The lease was not released, and will run out. ${error}`),
    );
    return this.releasing;
  }
}

/**
 * Whether a candidate's experiment was deleted, or has lost a label that the token is bound to.
 * That is no reason for a worker to leave its other experiments.
 */
function gone(error: ApiError): boolean {
  return error.code === Status.NOT_FOUND || error.reason === pb.ErrorReason.ERROR_REASON_OUT_OF_SCOPE;
}

function refusal(cause: ApiError): FatalError {
  return new FatalError(`The proxy refuses this worker. ${cause.message}`, { cause });
}
