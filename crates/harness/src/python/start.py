"""Starts the worker. It runs on Python 3.8 and later, and needs only the standard library."""

import sys

if __name__ == "__main__":
    # Every replica imports the worker, so its bytecode is worth keeping. That of a source is not:
    # the source is frozen.
    sys.dont_write_bytecode = False
    from oneknob_worker.serve import serve

    sys.dont_write_bytecode = True
    serve(sys.argv[1])
