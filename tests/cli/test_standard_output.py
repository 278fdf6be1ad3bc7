"""What a command prints arrives whole."""

import json
import os
import signal
import subprocess
import sys


def test_unbuffered_output_survives_a_signal_in_the_middle_of_a_write():
    command = [sys.executable, "-u", "-m", "toolvet", "init", "--schema"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, pipesize=4096) as process:
        first = process.stdout.read(1)  # The rest does not fit the pipe, so the command is still writing.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        assert "$defs" in json.loads(first + process.stdout.read())
