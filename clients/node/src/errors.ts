import { type CallOptions, ClientError, type ClientMiddlewareCall, type Metadata, Status } from "nice-grpc";
import { ErrorReason } from "./gen/ae_grpc/v1alpha/error_reason.js";
import type { Any } from "./gen/google/protobuf/any.js";
import type { Duration } from "./gen/google/protobuf/duration.js";
import * as rpc from "./gen/index.google.rpc.js";

// Quotas refill by the minute, and a much longer wait could outlast a candidate's lock.
const MAX_RETRY_DELAY_MS = 120_000;
// A server that is stopping may cancel.
const TRANSIENT_CODES = [Status.UNAVAILABLE, Status.DEADLINE_EXCEEDED, Status.CANCELLED];
const TRANSIENT_REASONS = [
  ErrorReason.ERROR_REASON_TOO_MANY_WAITERS,
  ErrorReason.ERROR_REASON_UPSTREAM_QUOTA,
  ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE,
  // It is Google that refuses the proxy, which its operator can cure.
  ErrorReason.ERROR_REASON_BAD_CREDENTIALS,
];

/** A call failed. The message ends with the remedy, if the server gave one. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly code: Status;
  /** Why, to be matched in place of the message. */
  readonly reason: ErrorReason;
  /** How long a rate limit or a quota asks the caller to wait, up to two minutes. */
  readonly retryDelayMs?: number;

  constructor(
    failure: ClientError,
    /** The status's details, upstream's own among them. */
    readonly details: Any[],
  ) {
    const unpack = <T>(name: string, type: { decode(bytes: Uint8Array): T }) =>
      details.filter((each) => each.typeUrl.endsWith(`/google.rpc.${name}`)).map((each) => type.decode(each.value));
    const info = unpack("ErrorInfo", rpc.ErrorInfo).find((each) => each.domain === "ae-grpc");
    super(`${failure.message} ${info?.metadata.remedy ?? ""}`.trim());
    this.code = failure.code;
    this.reason = (info?.reason as ErrorReason | undefined) ?? ErrorReason.ERROR_REASON_UNSPECIFIED;
    const [retry] = unpack("RetryInfo", rpc.RetryInfo);
    if (retry && this.code === Status.RESOURCE_EXHAUSTED) {
      this.retryDelayMs = Math.min(milliseconds(retry.retryDelay), MAX_RETRY_DELAY_MS);
    }
  }

  /** Whether the same call may succeed later. */
  get transient(): boolean {
    return (
      TRANSIENT_CODES.includes(this.code) || TRANSIENT_REASONS.includes(this.reason) || this.retryDelayMs !== undefined
    );
  }

  /** Whether the caller may not make this call, now or later. */
  get refused(): boolean {
    return (this.code === Status.UNAUTHENTICATED || this.code === Status.PERMISSION_DENIED) && !this.transient;
  }
}

/** It ends the worker, since no other candidate would fare better. */
export class FatalError extends Error {}

/** Turns a call's failure and its trailers into an `ApiError`. */
export async function* withDetails<Request, Response>(
  call: ClientMiddlewareCall<Request, Response>,
  options: CallOptions,
) {
  let status: Uint8Array | undefined;
  const onTrailer = (trailer: Metadata) => {
    status = trailer.get("grpc-status-details-bin");
    options.onTrailer?.(trailer);
  };
  try {
    return yield* call.next(call.request, { ...options, onTrailer });
  } catch (error) {
    throw error instanceof ClientError ? new ApiError(error, status ? rpc.Status.decode(status).details : []) : error;
  }
}

export function milliseconds(duration?: Duration): number {
  return duration ? duration.seconds * 1e3 + duration.nanos / 1e6 : 0;
}
