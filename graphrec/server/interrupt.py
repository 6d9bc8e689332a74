"""Send Ctrl-C to another process's console. On Windows nothing else makes Java shut down cleanly.

This runs as a script of its own, since it has to give up the console that it was started in.
"""

import ctypes
import signal
import sys

if sys.platform == "win32" and __name__ == "__main__":
    kernel = ctypes.windll.kernel32
    kernel.FreeConsole()
    if not kernel.AttachConsole(int(sys.argv[1])):
        sys.exit(1)
    kernel.SetConsoleCtrlHandler(None, True)  # or the key would end this process too
    sys.exit(0 if kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0) else 1)
