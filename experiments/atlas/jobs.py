"""Work on one posterior, in a process of its own with a cap on its CPU time, and kept on disk once it is done."""

import json
import math
import multiprocessing
import resource
import signal
import warnings


class Stopped(Exception):
    """The job gave no answer. `status` is "out of time" or "failed"."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def programs(folder, pattern="*"):
    """Each NAME.stan in the folder whose name fits the pattern, in order."""
    found = sorted(folder.glob(f"{pattern}.stan"), key=lambda path: path.stem.lower())
    if not found:
        raise SystemExit(f"{folder} holds no {pattern}.stan. Give a folder of NAME.stan, each with its NAME.json.")
    return found


def data_of(program):
    """The data beside a program, or None if it has none."""
    path = program.with_suffix(".json")
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def capped(seconds, job, *arguments):
    """`job(*arguments)`, or Stopped. A crash in compiled code ends only this job."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work():
        warnings.simplefilter("ignore")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(seconds), math.ceil(seconds) + 1))
        try:
            sender.send((job(*arguments), None))
        except Exception as error:
            sender.send((None, " ".join(f"{type(error).__name__}: {error}".split())))

    process = multiprocessing.get_context("fork").Process(target=work)
    process.daemon = True  # so that it ends with Ctrl-C
    process.start()
    sender.close()
    try:
        answer, fault = receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGXCPU:
            raise Stopped("out of time", f"No answer in {seconds:g} CPU seconds.") from None
        raise Stopped("failed", f"The process ended with the code {process.exitcode}.") from None
    process.join()
    if fault:
        raise Stopped("failed", fault)
    return answer


def recorded(path):
    """The record at `path`. Its `status` is "done", "out of time", "failed" or "not run"."""
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"status": "not run", "cap": 0}


def cached(path, cap, job):
    """The record at `path`, made by `job()` unless it is there. One that ran out of a lower cap is made again."""
    record = recorded(path)
    if record["status"] in ("done", "failed") or record["cap"] >= cap:
        return record
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        record = {"status": "done", "cap": cap} | job()
    except Stopped as stopped:
        record = {"status": stopped.status, "cap": cap, "message": str(stopped)}
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record), encoding="utf-8")
    partial.replace(path)
    return record
