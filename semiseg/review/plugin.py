"""The two ways in: `semiseg review`, and napari's Plugins menu."""

from typing import Any

import napari
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton, QVBoxLayout, QWidget

import semiseg
from semiseg.review.panel import Panel, plain_label


def open_viewer(review: semiseg.Review, learning: dict[str, Any]) -> Panel:
    """`learning` are options of `run`."""
    viewer = napari.Viewer()
    screen = QApplication.primaryScreen().availableGeometry()
    viewer.window.set_geometry(*screen.getRect())  # napari's first size leaves the scan a third of the window
    panel = Panel(viewer, review, learning)
    viewer.window.add_dock_widget(panel, name="Review masks", area="right")
    return panel


class Chooser(QWidget):
    """Asks for the project, and then gives way to the panel."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.button = napari_viewer, QPushButton("Open the folder of semiseg run…")
        self.message = plain_label("To start without one: semiseg review OUT --images DIR --labels DIR")
        self.column = QVBoxLayout(self)
        self.column.addWidget(self.button)
        self.column.addWidget(self.message)
        self.button.clicked.connect(lambda: self.open(QFileDialog.getExistingDirectory(self)))

    def open(self, folder: str) -> None:
        if not folder:
            return
        try:
            review = semiseg.Review(folder)
        except (semiseg.SemisegError, OSError) as error:
            self.message.setText(str(error))
            return
        self.button.hide()
        self.message.hide()
        self.column.addWidget(Panel(self.viewer, review, {}))
