"""A round of learning, in a process of its own, so that neither its load nor a crash reaches the viewer."""

import json
import sys
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, QProcess, Signal

import semiseg

_SAVING_SECONDS = 30


class Learner(QObject):
    progressed = Signal(object)  # a `semiseg.Status`
    ended = Signal(str)  # with what went wrong, if anything did

    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are `run`'s."""
        super().__init__()
        self._options, self._process, self._problem = options, QProcess(self), ""
        self._process.setProcessChannelMode(QProcess.ProcessChannelMode.ForwardedErrorChannel)
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(lambda: self.ended.emit(self._problem))
        QCoreApplication.instance().aboutToQuit.connect(self._stop)

    @property
    def is_running(self) -> bool:
        return self._process.state() != QProcess.ProcessState.NotRunning

    def start(self) -> None:
        self._problem = "Learning ended early, perhaps for lack of memory. The terminal has the details."
        self._process.start(sys.executable, ["-P", "-m", "semiseg.review.round", json.dumps(self._options)])

    def cancel(self) -> None:
        self._process.closeWriteChannel()

    def _read(self) -> None:
        while self._process.canReadLine():
            if isinstance(message := json.loads(bytes(self._process.readLine())), str):
                self._problem = message
            else:
                self.progressed.emit(semiseg.Status(**message))

    def _stop(self) -> None:
        self.blockSignals(True)
        self.cancel()
        self._process.waitForFinished(1000 * _SAVING_SECONDS)
