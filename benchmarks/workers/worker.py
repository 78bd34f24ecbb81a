"""The other end of `interpreters.Python`. It runs on older Pythons, in the folder that holds the job."""

import pickle
import sys
import time
import warnings
from pathlib import Path


def code(part, mode):
    return compile(Path(part).read_text("utf-8"), part, mode)


def serve():
    warnings.simplefilter("ignore")
    with open("data", "rb") as file:
        names = pickle.load(file)
    try:
        exec(code("setup", "exec"), names)
    except ModuleNotFoundError as error:
        print("@missing", error, flush=True)
        return
    call = code("call", "eval")
    print("@done 0", flush=True)

    for request in sys.stdin:
        start = time.perf_counter()
        if request == "call\n":
            names["fit"] = eval(call, names)
        else:
            Path("answer").write_bytes(pickle.dumps(eval(code("result", "eval"), names)))
        print("@done", time.perf_counter() - start, flush=True)


if __name__ == "__main__":  # a peer may start processes, which import this file
    serve()
