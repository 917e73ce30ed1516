"""The manual's Arduino sketch, compiled for this computer and run at the far end of a pseudo-terminal.

Its analog input reads a number in a file, and a signal is the pulse on its trigger pin.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "arduino.md"
BOARD = r"""
#include <cctype>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
enum { A0, RISING };
int light;
struct {
  void begin(long) {}
  int available() { pollfd in = {0, POLLIN}; return poll(&in, 1, 1) > 0; }
  int read() { char c; return ::read(0, &c, 1) == 1 ? c : -1; }
  long parseInt() { long n = 0; for (int c; isdigit(c = read());) n = 10 * n + c - '0'; return n; }
  void print(const char *text) { printf("%s", text); }
  void print(int n) { printf("%d", n); }
  void print(unsigned long n) { printf("%lu", n); }
  void print(float x, int digits) { printf("%.*f", digits, x); }
  template <class T> void println(T x) { print(x); print("\r\n"); fflush(stdout); }
} Serial;
using namespace std::chrono;
unsigned long micros() { return steady_clock::now().time_since_epoch() / microseconds(1); }
int analogRead(int) { short n = 0; return pread(light, &n, 2, 0) == 2 ? n : 0; }
int digitalPinToInterrupt(int) { return SIGUSR1; }
void attachInterrupt(int pin, void (*handler)(), int) { signal(pin, (void (*)(int))handler); }
void noInterrupts() {}
void interrupts() {}
void setup(), loop();
int main(int, char **names) { light = open(names[1], O_RDONLY); setup(); while (true) loop(); }
"""


def compile_sketch(folder):
    (sketch,) = re.findall(
        r"^```cpp\n(.*?)^```", MANUAL.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    (folder / "sketch.cpp").write_text(BOARD + sketch, encoding="utf-8")
    subprocess.run(["c++", "-o", folder / "sketch", folder / "sketch.cpp"], check=True)
    return folder / "sketch"


class Arduino:
    def __init__(self, sketch, folder):
        self._sketch, self._light, self.port = sketch, folder / "light", str(folder / "tty")
        self._light.write_bytes(bytes(2))
        self.plug_in()

    def plug_in(self):
        import tty

        board, self._port = os.openpty()
        tty.setraw(self._port)
        Path(self.port).symlink_to(os.ttyname(self._port))
        self._process = subprocess.Popen([self._sketch, self._light], stdin=board, stdout=board)
        os.close(board)

    def shine(self, reading):
        with self._light.open("r+b") as file:
            file.write(int(reading).to_bytes(2, "little"))

    def pulse(self):
        self._process.send_signal(signal.SIGUSR1)

    def stall(self):
        self._process.send_signal(signal.SIGSTOP)

    def close(self):
        """As if it were unplugged."""
        if self._process.poll() is None:
            self._process.kill()
            self._process.wait()
            os.close(self._port)
            Path(self.port).unlink()
