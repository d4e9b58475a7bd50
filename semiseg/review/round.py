"""The process in which the viewer learns. Its argument is `run`'s options as JSON, and closing its input cancels it.

Each line of its output is JSON: a status while it works, and at the end what went wrong, if anything did.
"""

import json
import logging
import os
import sys
import threading
import warnings
from contextlib import suppress

import semiseg


def main(options: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("semiseg").setLevel(logging.INFO)
    warnings.simplefilter("ignore")  # the libraries' own; ours are logged
    viewer = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever else is printed goes to the terminal
    waiting = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    waiting.start()

    def send(message: object) -> None:
        with suppress(OSError):  # the viewer is gone, and the round is about to be saved
            viewer.write(json.dumps(message).encode() + b"\n")

    try:
        with semiseg.watched(lambda status: send(vars(status)), lambda: not waiting.is_alive()):
            send("\n".join(semiseg.run(**json.loads(options)).masks.problems))
    except semiseg.Interrupted:
        send("Cancelled. Learn continues from there, unless the labels change.")
    except (semiseg.SemisegError, OSError) as error:
        send(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
