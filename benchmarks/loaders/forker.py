"""Usage: forker.py SCRIPT

Imports what a loader's script imports, once, and then runs the script in a forked process for each
line of input: JSON with the job, the environment's variables and the file for its output. It
answers with the exit status.
"""

import json
import os
import runpy
import sys


def run(script, job, variables, log):
    output = os.open(log, os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(variables)
    sys.argv = [script, json.dumps(job)]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    runpy.run_path(sys.argv[1])
    for line in sys.stdin:
        if not (child := os.fork()):
            run(sys.argv[1], **json.loads(line))
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
