import { Console } from "node:console";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { Assignment, PARTING_MS } from "./assignment.js";
import { ApiError, FatalError, milliseconds } from "./errors.js";
import type { Evaluator } from "./evaluator.js";
import * as pb from "./gen/index.ae_grpc.v1alpha.js";
import { type Logger, delay, retry, sleep } from "./retry.js";

// How often a waiting worker hears from the proxy what is holding the experiment up.
const MAX_WAIT = { seconds: 15 };

export interface WorkerOptions {
  /** The full name of the one experiment to serve. Give this or `labels`. */
  experiment?: string;
  /** Serve every experiment that has all of these, now or later. */
  labels?: Record<string, string>;
  /** Scores a candidate. */
  evaluate: Evaluator;
  /** Stops the worker. */
  signal?: AbortSignal;
  /** How many candidates are evaluated at once; by default, one. */
  slots?: number;
  /** What operators see; by default, the host's name and the process's ID. */
  name?: string;
  /**
   * How long the proxy waits for this worker if it falls silent; by default, the proxy chooses.
   * Leases are renewed, so an evaluation may take longer.
   */
  leaseSeconds?: number;
  /** Takes receipts and notices; by default they go to standard error. */
  logger?: Logger;
}

/**
 * Leases candidates, evaluates them and records the results, beside any number of other workers.
 * It waits through pauses, rate limits and restarts of the proxy.
 *
 * It resolves once the experiment has ended or the signal has come. Evaluations in hand are then
 * cancelled and their candidates released, and finished results are still recorded. It rejects for
 * what waiting cannot cure, such as a token that is refused.
 */
export async function serve(proxy: pb.ProxyServiceClient, options: WorkerOptions): Promise<void> {
  const { experiment, labels = {}, evaluate, slots = 1, leaseSeconds } = options;
  if (!experiment === !Object.keys(labels).length) throw new TypeError("A worker needs either an experiment or labels.");
  if (typeof evaluate !== "function") throw new TypeError("A worker needs an evaluate function.");
  if (![slots, leaseSeconds ?? 1].every((each) => Number.isInteger(each) && each > 0)) {
    throw new RangeError("A worker's slots and leaseSeconds must be whole numbers, and at least 1.");
  }
  await new Run(proxy, options, slots, options.logger ?? new Console(process.stderr)).complete();
}

/** The state of one call of `serve`. */
class Run {
  private readonly working = new AbortController();
  /** Outlasts the work by `PARTING_MS`. */
  private readonly parting = new AbortController();
  private readonly inHand = new Set<Promise<void>>();
  private onFreeSlot = () => {};
  private fatal?: unknown;
  // A worker that is broken must not take and return candidates in a tight loop.
  private failures = 0;
  private restUntil = 0;

  constructor(
    private readonly proxy: pb.ProxyServiceClient,
    private readonly options: WorkerOptions,
    private readonly slots: number,
    private readonly log: Logger,
  ) {
    setMaxListeners(0, this.working.signal, this.parting.signal); // Each slot listens.
    this.working.signal.addEventListener("abort", () => setTimeout(() => this.parting.abort(), PARTING_MS).unref());
  }

  async complete(): Promise<void> {
    const { signal } = this.options;
    const stop = () => this.working.abort();
    if (signal?.aborted) return;
    signal?.addEventListener("abort", stop);
    try {
      await this.keepLeasing();
    } catch (error) {
      if (!this.working.signal.aborted) this.fatal = error;
      if (error instanceof ApiError && error.refused) stop();
    }
    await Promise.all(this.inHand); // After another error in leasing these go on, since they are paid for.
    signal?.removeEventListener("abort", stop);
    if (this.fatal) throw this.fatal;
  }

  private async keepLeasing(): Promise<void> {
    const { experiment, labels, name = `${hostname()}:${process.pid}`, leaseSeconds } = this.options;
    const { signal } = this.working;
    for (let notice = ""; ; ) {
      if (this.inHand.size >= this.slots) await new Promise<void>((resolve) => (this.onFreeSlot = resolve));
      if (!(await sleep(signal, this.restUntil - performance.now()))) return;
      const lease = await retry(signal, this.log, this.proxy.leasePrograms, {
        parent: experiment,
        labels,
        worker: name,
        maxPrograms: this.slots - this.inHand.size,
        leaseDuration: leaseSeconds ? { seconds: leaseSeconds } : undefined,
        maxWait: MAX_WAIT,
        waitWhilePaused: true,
      });
      if (lease.notice && lease.notice !== notice) this.log.warn(lease.notice);
      notice = lease.notice;
      if (lease.outcome === pb.LeaseProgramsResponse_Outcome.OUTCOME_ENDED) return this.working.abort();
      for (const program of lease.programs) {
        const work = this.carryOut(program, milliseconds(lease.leaseDuration)).finally(() => {
          this.inHand.delete(work);
          this.onFreeSlot();
        });
        this.inHand.add(work);
      }
    }
  }

  private async carryOut(program: pb.AlphaEvolveProgram, leaseMs: number): Promise<void> {
    const assignment = new Assignment(this.proxy, program, this.log, this.parting.signal, (error) =>
      this.onError(program, error),
    );
    if (await assignment.carryOut(this.options.evaluate, leaseMs, this.working.signal)) this.failures = 0;
  }

  private onError(program: pb.AlphaEvolveProgram, error: unknown): void {
    if (error instanceof FatalError) {
      this.fatal ??= error;
      return this.working.abort();
    }
    this.log.error(`${program.name} goes back unscored. ${error}`);
    // Slots that fail together count as one failure.
    const now = performance.now();
    if (now >= this.restUntil) this.restUntil = now + delay(++this.failures, 1000, 60_000);
  }
}
