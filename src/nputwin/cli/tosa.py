"""`nputwin-tosa` as a process. A test runner starts it once for each test, so starting and ending count."""

import gc
import os
import sys


def command() -> None:
    gc.set_threshold(500_000)  # the process is too short for looking for garbage to pay
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin while we import and plan
    from nputwin.cli.arm_flags import main
    from nputwin.dialects import custom

    status = main()
    if custom.DIALECTS:  # a plug-in may have work to do at the exit
        sys.exit(status)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    command()
