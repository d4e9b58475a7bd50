"""The list of cases, the keys and Learn."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor, QHideEvent, QIcon, QKeySequence, QPixmap, QShortcut, QShowEvent
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import (
    QGridLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

import semiseg
from semiseg.review.canvas import Canvas
from semiseg.review.learner import Learner

_FLAGGED, _DONE = QColor("#f0a050"), QColor("#8a9099")
_LEARN_KEY, _LEARN, _CANCEL = "Shift+L", "Learn (Shift+L)", "Cancel (Shift+L)"
_NOTHING_DRAWN = "Nothing is drawn. If there is nothing to draw in this scan, accept it again."
_KEEP_SECONDS = 30  # so that a crash costs little
_SETTLING_MS = 200  # until the window has made room for the panel
_LOOK_SECONDS = 1  # a key pressed sooner after a refresh was meant for the mask before it
_MOST_LINES = 6  # of a message


def plain_label(text: str = "") -> QLabel:
    """Names of files are never taken for markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return label


class Panel(QWidget):
    def __init__(self, viewer: napari.Viewer, review: semiseg.Review, learning: dict[str, Any]) -> None:
        super().__init__()
        self.review, self.canvas, self.learner = (
            review,
            Canvas(viewer),
            Learner(learning | {"output": str(review.folder)}),
        )
        self.entries: list[semiseg.Entry] = []
        self._refreshed_at: float | None = None  # until another case is opened
        self.counts, self.message, self.round = plain_label(), plain_label(), plain_label()
        self.cases, self.classes, self.new_class = QListWidget(), QListWidget(), QLineEdit()
        self.learn_button, self.progress = QPushButton(_LEARN), QProgressBar()
        self._lay_out()
        self.cases.currentRowChanged.connect(self._guarded(lambda: self.show_case(self.cases.currentRow())))
        self.classes.itemClicked.connect(self._choose_class)
        self.new_class.returnPressed.connect(self._guarded(self._add_class))
        self._bind(self.learn_button, _LEARN_KEY, self._learn_or_cancel)
        self.learner.progressed.connect(self._show_progress)
        self.learner.ended.connect(self._end_round)
        timer = QTimer(self)
        timer.timeout.connect(self._guarded(self._keep_changes))
        timer.start(1000 * _KEEP_SECONDS)
        self._list_all()
        self._guarded(lambda: self.show_case(0))()
        self._say(self.message.text(), *review.problems)

    @property
    def name(self) -> str | None:
        """Of the case on the screen."""
        return self.canvas.view.name if self.canvas.view else None

    def _lay_out(self) -> None:
        keys, column = QGridLayout(), QVBoxLayout(self)
        actions = [
            *[("Accept", "A", self.accept), ("Save correction", "S", self.save_correction)],
            *[("Skip", "K", self.skip), ("Next", "N", self.next)],
            *[("Doubt on/off", "D", self.toggle_doubt), ("Discard changes", "Shift+R", self.discard)],
        ]
        for place, (title, key, action) in enumerate(actions):
            self._bind(button := QPushButton(f"{title} ({key})"), key, action)
            keys.addWidget(button, *divmod(place, 2))
        for widget in (self.cases, self.classes):
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # napari's own keys go on working
        self.new_class.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.new_class.setPlaceholderText("To add a class, type its name")
        self.cases.setWordWrap(True)
        self.cases.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.progress.hide()
        self.setMinimumWidth(320)
        column.addWidget(self.counts)
        column.addWidget(self.cases, 4)
        column.addLayout(keys)
        column.addWidget(self.message)
        column.addWidget(self.classes, 1)
        for widget in (self.new_class, self.learn_button, self.progress, self.round):
            column.addWidget(widget)

    def _bind(self, button: QPushButton, key: str, action: Callable[[], object]) -> None:
        shortcut = QShortcut(QKeySequence(key), self)
        shortcut.setAutoRepeat(False)  # a held key would accept masks unseen
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for signal in (button.clicked, shortcut.activated):
            signal.connect(self._guarded(action))

    def _guarded(self, action: Callable[[], object]) -> Callable[..., None]:
        """A problem that the user can fix is shown in the panel."""

        def guarded(*_: object) -> None:
            try:
                action()
            except (semiseg.SemisegError, OSError) as error:
                self._say(str(error))
                self._list_cases()

        return guarded

    def _say(self, *texts: str) -> None:
        lines = [line for text in texts for line in text.splitlines()]
        more = [f"… and {len(lines) - _MOST_LINES} more. `semiseg check` lists them."] * (len(lines) > _MOST_LINES)
        self.message.setText("\n".join(lines[:_MOST_LINES] + more))

    # The cases

    def show_case(self, row: int) -> None:
        self._open(self.entries[row].name)
        self._say()

    def _open(self, name: str) -> None:
        self._keep_changes()
        self.canvas.show(self.review.open(name), [each.colour for each in self.review.classes])
        self._refreshed_at = None
        self._list_cases()

    def accept(self) -> None:
        """What is on the screen is saved, so no change is lost to the wrong key."""
        if not self.name:
            return
        if self._refreshed_at and time.monotonic() - self._refreshed_at < _LOOK_SECONDS and not self.canvas.is_edited:
            self._say("The new model has just changed this mask. Look at it again.")
            return
        if self._entry().state == "labelled" and not self.canvas.is_edited:
            self.next()
            return
        following, mask = self._following("to review"), self.canvas.mask
        if not mask.any() and self._entry().quality is None and self.message.text() != _NOTHING_DRAWN:
            self._say(_NOTHING_DRAWN)
            return
        saved = self.review.save(self.name, mask)
        self.canvas.view = None  # so that it is not kept as unsaved
        said = f"{saved.case} is now a label{', with nothing drawn' * (not mask.any())}."
        said += f" The earlier file is kept in {saved.replaced[0].parent}." if saved.replaced else ""
        self._say(said, *["No case is left to review."] * (not following))
        self._open(following or saved.case)

    def save_correction(self) -> None:
        if self.canvas.is_edited:
            self.accept()
        else:
            self._say("Nothing has been changed. If the mask is right, accept it.")

    def skip(self) -> None:
        if self.name:
            following = self._following("to review")
            self.review.skip(self.name)
            self._say(*["No other case is left to review."] * (not following))
            self._open(following or self.name)

    def next(self) -> None:
        self._say()
        self._open(self._following() or self.entries[0].name)

    def discard(self) -> None:
        if name := self.name:
            self.review.keep(name, None)
            self.canvas.view = None
            self._open(name)

    def toggle_doubt(self) -> None:
        if self.name:
            self.canvas.doubt.visible = not self.canvas.doubt.visible

    def showEvent(self, event: QShowEvent) -> None:
        QTimer.singleShot(_SETTLING_MS, self._settle)

    def _settle(self) -> None:
        self.canvas.viewer.fit_to_view()
        self._focus_canvas()

    def _focus_canvas(self) -> None:
        """napari's own keys work only then."""
        if canvas := self.window().findChild(QOpenGLWidget):
            canvas.setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        self._guarded(self._keep_changes)()

    def _keep_changes(self) -> None:
        if self.name and any(entry.name == self.name for entry in self.entries):
            self.review.keep(self.name, self.canvas.mask if self.canvas.is_edited else None)

    def _entry(self) -> semiseg.Entry:
        return next(entry for entry in self.entries if entry.name == self.name)

    def _following(self, state: str | None = None) -> str | None:
        """The next case down the list, and then from its top."""
        start = 0 if self._refreshed_at else self.cases.currentRow() + 1
        others = (entry for entry in self.entries[start:] + self.entries[:start] if entry.name != self.name)
        return next((entry.name for entry in others if state in (None, entry.state)), None)

    def _list_all(self) -> None:
        self._list_cases()
        self._list_classes()
        self.round.setText(self.review.last_round())

    def _list_cases(self) -> None:
        self.entries, scrolled = self.review.entries(), self.cases.verticalScrollBar().value()
        self.cases.blockSignals(True)
        self.cases.clear()
        for entry in self.entries:
            notes: list[str] = [entry.state] * (entry.state != "to review")
            notes += [] if entry.quality is None else [f"quality {entry.quality:.2f}"]
            item = QListWidgetItem("   ".join([entry.name, *notes]) + f"\n{entry.reason}" * bool(entry.reason))
            if entry.reason or entry.state != "to review":
                item.setForeground(_FLAGGED if entry.reason and entry.state != "skipped" else _DONE)
            self.cases.addItem(item)
        self.cases.doItemsLayout()
        self.cases.verticalScrollBar().setValue(scrolled)
        self.cases.setCurrentRow(next((row for row, each in enumerate(self.entries) if each.name == self.name), -1))
        self.cases.blockSignals(False)
        counts = Counter(entry.state for entry in self.entries)
        self.counts.setText(", ".join(f"{count} {state}" for state, count in counts.items()))
        self.canvas.viewer.title = " – ".join(filter(None, [self.name, self.counts.text(), "semiseg"]))

    # The classes

    def _list_classes(self) -> None:
        self.classes.clear()
        for index, each in enumerate(self.review.classes, 1):
            swatch = QPixmap(12, 12)
            swatch.fill(QColor.fromRgbF(*each.colour))
            self.classes.addItem(QListWidgetItem(QIcon(swatch), f"{index}  {each.title}"))

    def _choose_class(self) -> None:
        if view := self.canvas.view:
            labels = self.canvas.labels
            labels.selected_label = int(labels.data.max()) + 1 if view.is_numbered else self.classes.currentRow() + 1
            labels.mode, self.canvas.viewer.layers.selection.active = "paint", labels

    def _add_class(self) -> None:
        self.review.add_class(self.new_class.text())
        self.new_class.clear()
        self._focus_canvas()
        self._list_classes()
        self.classes.setCurrentRow(self.classes.count() - 1)
        if self.name:
            self.canvas.set_colours([each.colour for each in self.review.classes])
        self._choose_class()

    # Learning

    def _learn_or_cancel(self) -> None:
        if self.learner.is_running:
            self.learner.cancel()
            self.round.setText("Cancelling…")
            return
        self.learn_button.setText(_CANCEL)
        self.round.setText("Learning. You can go on reviewing.")
        self.progress.setRange(0, 0)
        self.progress.show()
        self.learner.start()

    def _show_progress(self, status: semiseg.Status) -> None:
        self.progress.setRange(0, status.total)
        self.progress.setValue(status.done)
        self.progress.setFormat(f"{status.phase} %v/%m")

    def _end_round(self, problem: str) -> None:
        self.learn_button.setText(_LEARN)
        self.progress.hide()
        self._say(problem)
        self._guarded(self._refresh)()

    def _refresh(self) -> None:
        """The case stays, with its new mask unless it is being corrected. The next one is the most doubtful."""
        name, classes = self.name, self.review.classes
        self._keep_changes()
        self.review.refresh()
        self._list_all()
        if not self.canvas.is_edited or classes != self.review.classes:
            self.canvas.view = None
            self._open(next((entry.name for entry in self.entries if entry.name == name), self.entries[0].name))
        self._refreshed_at = time.monotonic()
