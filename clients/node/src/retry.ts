import { setTimeout } from "node:timers/promises";
import { ApiError } from "./errors.js";

/** Takes receipts and notices. `console` is one, and so is a logger of pino or winston. */
export type Logger = Record<"info" | "warn" | "error", (message: string) => void>;

/** Repeats a call for as long as its errors are transient, and says so once a minute. */
export async function retry<Request, Response>(
  signal: AbortSignal,
  log: Logger,
  call: (request: Request, options: { signal: AbortSignal }) => Promise<Response>,
  request: NoInfer<Request>,
): Promise<Response> {
  let told = -Infinity;
  for (let failures = 1; ; failures++) {
    try {
      return await call(request, { signal });
    } catch (error) {
      if (!(error instanceof ApiError && error.transient)) throw error;
      if (performance.now() - told > 60_000) {
        told = performance.now();
        log.warn(`Still trying. ${error.message}`);
      }
      if (!(await sleep(signal, (error.retryDelayMs ?? 0) + delay(failures, 100, 3000)))) throw error;
    }
  }
}

/** An exponential back-off with jitter, in milliseconds, after that many failures in a row. */
export function delay(failures: number, first: number, longest: number): number {
  return (Math.min(longest, first * 2 ** (failures - 1)) * (1 + Math.random())) / 2;
}

/** Says whether the time passed before the signal came. */
export async function sleep(signal: AbortSignal, ms: number): Promise<boolean> {
  if (ms > 0) await setTimeout(ms, undefined, { signal }).catch(() => {});
  return !signal.aborted;
}
