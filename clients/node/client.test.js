// What needs a proxy is in tests/polyglot, for every language alike. These run on what `tsc` built.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { isLocal } from "./dist/endpoint.js";
import { failure, pb, serve } from "./dist/index.js";

test("only an address on this machine goes without TLS", () => {
  const local = ["unix:/run/ae.sock", "127.0.0.1:1", "[::1]:1", "LocalHost:1"];
  const others = ["proxy.example:1", "192.0.2.1:1", "localhost.example:1", "127.0.0.1.example:1", "dns:///localhost:1"];
  assert.deepEqual([...local, ...others].filter(isLocal), local);
});

test("any output can be a failure", () => {
  const result = pb.Result.create(failure(`first ${"😀".repeat(1 << 20)} last`));
  assert.ok(pb.Result.encode(result).finish().length < 1 << 20);
  assert.match(result.failure, /^first .* last$/s);
});

for (const [fault, evaluate] of Object.entries({ throws: () => assert.fail(), "returns bare scores": () => ({ score: 1 }) })) {
  test(`a worker whose evaluator ${fault} gives the candidate back and rests`, async () => {
    const calls = [];
    const answer = (name, response) => () => (calls.push(name), setImmediate(response));
    const proxy = {
      leasePrograms: answer("lease", { programs: [{ name: "any" }], leaseDuration: { seconds: 60, nanos: 0 } }),
      releaseLease: answer("release", {}),
      recordEvaluations: answer("record", {}),
    };
    const stop = new AbortController();
    const logger = { error() {} };
    const serving = serve(proxy, { experiment: "any", evaluate, logger, signal: stop.signal });
    for (let turn = 0; turn < 10; turn++) await setImmediate();
    stop.abort();
    await serving;
    assert.deepEqual(calls, ["lease", "release"]);
  });
}
