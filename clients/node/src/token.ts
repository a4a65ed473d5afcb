import { readFileSync } from "node:fs";
import { type ClientMiddleware, Metadata, Status } from "nice-grpc";
import { ApiError } from "./errors.js";

/** Returns a function that gives a fixed token, or else the one that the file then holds. */
export function tokenFrom(value = "", file = ""): () => string {
  const fixed = checked(value);
  if (fixed || !file) return () => fixed;
  let last = read(file);
  return () => {
    try {
      last = read(file);
    } catch {
      // It is missing or empty for a moment while it is being replaced.
    }
    return last;
  };
}

/** Sends the token, and saves a call, such as a long wait for a lease, whose token was replaced under it. */
export function withToken(current: () => string): ClientMiddleware {
  return async function* (call, options) {
    const send = (token: string) => {
      const metadata = Metadata(options.metadata);
      if (token) metadata.set("authorization", `Bearer ${token}`);
      return call.next(call.request, { ...options, metadata });
    };
    const sent = current();
    try {
      return yield* send(sent);
    } catch (error) {
      const badToken = error instanceof ApiError && error.refused && error.code === Status.UNAUTHENTICATED;
      if (!badToken || call.responseStream || current() === sent) throw error;
      return yield* send(current());
    }
  };
}

function read(file: string): string {
  const token = checked(readFileSync(file, "utf8"));
  if (!token) throw new Error(`The token file ${file} is empty.`);
  return token;
}

function checked(text: string): string {
  const token = text.trim();
  if (/[^ -~]/.test(token)) throw new Error("A token can hold only printable ASCII characters.");
  return token;
}
