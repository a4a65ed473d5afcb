// A worker for the experiment in argv[2].
import { setTimeout as sleep } from "node:timers/promises";
import { connect, failure, type pb, scores, serve } from "@ae-grpc/client";

// Replace this with your own. It scores how close the program's x is to pi.
async function evaluate(program: pb.AlphaEvolveProgram, signal: AbortSignal) {
  await sleep(500, undefined, { signal }); // In place of real work.
  const match = /x = (-?[0-9.]+(?:e[-+]?[0-9]+)?)/.exec(program.content!.files[0].content);
  return match ? scores({ score: -Math.abs(Number(match[1]) - Math.PI) }) : failure("the program sets no x");
}

const stop = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stop.abort());

const experiment = process.argv[2];
const proxy = connect();
await serve(proxy, { experiment, evaluate, name: "node", signal: stop.signal });
if (!stop.signal.aborted) {
  const { programs } = await proxy.listBestPrograms({ parent: experiment, pageSize: 1 });
  for (const { program, measurements } of programs) console.log(program!.name, measurements[0].value);
}
proxy.close();
