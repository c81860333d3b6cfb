"""The programs and signals that a test starts, none of which may outlast it."""

import contextlib
import fcntl
import os
import signal
import subprocess
import threading


class Program(subprocess.Popen):
    """Leads a process group, which is killed at the end of a `with` block.

    If this process dies first, the kernel kills the group, as the write end of a pipe closes.
    """

    def __init__(self, command, **options):
        if not options.get("start_new_session"):
            options["process_group"] = 0
        lifeline, self._write_end = os.pipe()
        try:
            super().__init__(command, pass_fds=[lifeline], **options)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            os.close(self._write_end)
            raise
        finally:
            os.close(lifeline)

    def __exit__(self, *_):
        self.end()

    def end(self):
        if self._write_end is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        os.close(self._write_end)
        self._write_end = None
        super().__exit__(None, None, None)


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """It is not sent once the block has ended, as it would then stop the whole run."""
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
