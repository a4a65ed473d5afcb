"""Google's script form of evaluator: `evaluator.py --output-file F --program-dir D`."""

import os
import signal
import sys

from ae_grpc import v1alpha as pb
from ae_grpc.evaluation.process import Exit, run_command
from ae_grpc.evaluation.report import MAX_REPORT_BYTES, failure, read_report
from ae_grpc.evaluation.workspace import LayoutError, Workspace, workspace_for
from ae_grpc.task.folder import Task

# Google's reference allows no more, since its lock on a candidate may not last longer.
DEFAULT_TIMEOUT = 30 * 60.0

# All that a candidate sees of the environment, which is where tokens and keys are kept.
_PASSED_ON = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH")


class ScriptEvaluator:
    """Runs a task's evaluator script on each program, in a process and a folder of its own."""

    def __init__(self, task: Task, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._task = task
        self._timeout = timeout
        self._environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._environment |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}

    async def evaluate(
        self, program: pb.AlphaEvolveProgramContent
    ) -> pb.AlphaEvolveProgramEvaluation:
        try:
            with workspace_for(self._task, program) as space:
                flags = ["--output-file", str(space.output), "--program-dir", str(space.program)]
                ended = await run_command(
                    [sys.executable, space.evaluator, *flags],
                    cwd=space.program,
                    env=self._environment | {"TMPDIR": str(space.scratch)},
                    timeout=self._timeout,
                )
                return self._verdict(ended, space)
        except LayoutError as error:
            return failure(f"bad files: {error}")

    def _verdict(self, ended: Exit, space: Workspace) -> pb.AlphaEvolveProgramEvaluation:
        if ended.status is None:
            reason = f"timeout: no result after {self._timeout:g} s"
        elif space.output.is_file():
            with space.output.open("rb") as file:
                return read_report(file.read(MAX_REPORT_BYTES + 1))
        elif ended.status < 0:
            reason = f"crash: killed by a signal ({signal.strsignal(-ended.status)})"
        elif ended.status:
            reason = f"crash: the evaluator exited with status {ended.status}"
        else:
            reason = "no result: the evaluator exited with status 0 and wrote no result file"
        output = ended.output.replace(f"{space.program}/", "").strip()
        return failure(reason, [("output", output)] if output else [])
