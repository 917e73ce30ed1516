"""The import options as a form. An empty field leaves the choice to the importer."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QComboBox, QFileDialog, QLineEdit, QWidget

from labgi.data.errors import LabgiError
from labgi.files.choices import WORDS, ChoiceNeededError, ImportOptions, as_text, parse_region, parse_shape
from labgi_ui.sessions.path_field import PathField
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.rows import check_box
from labgi_ui.widgets.text import form_layout


def _yes(text: str) -> bool:
    if text.lower() not in ("yes", "no"):
        raise LabgiError(f"Choose yes or no, not {text!r}.")
    return text.lower() == "yes"


# Option: its label, its tip, and how its text is read.
_FIELDS: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "column": (
        "Bucket column",
        "A column or array. Join several with + to average them.",
        lambda text: tuple(text.split(" + ")),
    ),
    "channels": ("Channels", "Yes keeps several columns apart. No reads a matrix as one table.", _yes),
    "numbers": ("Pattern numbers", "The column that gives each reading's pattern, or none.", str),
    "gaps": ("Gaps", "Whether a blank line or a skipped index is a missing reading.", str),
    "variable": ("Pattern array", "The array that holds the patterns.", str),
    "shape": ("Image shape", "Rows×columns of flattened or computed patterns, such as 15x12.", parse_shape),
    "shot_axis": ("Shot axis", "Whether shots run along the array's first or last axis.", str),
    "column_major": ("By columns", "Flattened as MATLAB does. Change it if the image is transposed.", _yes),
    "pairs": ("Inverse pairs", "Each pattern was shown with its inverse.", _yes),
    "pair_order": (
        "Pair order",
        "Each inverse follows its pattern, all come last, or they have a column.",
        str,
    ),
    "loops": ("Loops", "How many times the patterns were shown.", int),
    "samples_per_pattern": ("Samples a pattern", "For a raw trace. It may be a fraction.", float),
    "first_sample": ("First sample", "Where the first pattern begins, counted from 0.", int),
    "sync": ("Sync column", "For a raw trace: the column that rises as each pattern begins.", str),
    "settle": (
        "Settling fraction",
        "The part of each pattern's samples to leave out; 0.25 by default.",
        float,
    ),
    "bucket_region": ("Bucket region", "Of an object camera's frames: top,left,height,width.", parse_region),
    "trim": ("Trim", "Drop surplus patterns or buckets from the end.", _yes),
}


class ImportForm(QWidget):
    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        browsers = {
            "File…": lambda: QFileDialog.getOpenFileName(self, "Choose a file")[0],
            "Folder…": lambda: QFileDialog.getExistingDirectory(self, "Choose a folder of frames"),
        }
        self.input = PathField("The buckets, or one file with everything.", browsers)
        self.patterns = PathField(
            "A file, a folder, or a recipe such as hadamard:natural or randint:42.", browsers
        )
        self.patterns.edit.setPlaceholderText("in the same file")
        form = form_layout(self)
        for label, field in (("Buckets", self.input), ("Patterns", self.patterns)):
            field.changed.connect(self.changed)
            form.addRow(label, field)
        self.fields: dict[str, QComboBox] = {}
        for option, (label, tip, _) in _FIELDS.items():
            self.fields[option] = combo = narrow_combo(tip)
            edit = QLineEdit()
            combo.setLineEdit(edit)
            combo.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
            combo.activated.connect(self.changed)
            edit.editingFinished.connect(self.changed)
            form.addRow(label, combo)
        self._form, self._wanted = form, set[str]()
        self.everything = check_box(
            "Show every option", "Also those that these files have no use for.", self._show_rows
        )
        form.addRow(self.everything)
        self.reset()

    def reset(self) -> None:
        self.input.edit.clear()
        self.patterns.edit.clear()
        self._wanted.clear()
        for option, combo in self.fields.items():
            combo.clear()
            self._list(option, ["yes", "no"] if _FIELDS[option][2] is _yes else list(WORDS.get(option, ())))
        self.show_found({})

    def show_found(self, layout: Mapping[str, Any]) -> None:
        """Show in each empty field what the importer chose. Filling it in overrules that."""
        for option, combo in self.fields.items():
            found = f": {as_text(option, layout[option])}" if option in layout else ""
            if (edit := combo.lineEdit()) is not None:
                edit.setPlaceholderText(f"automatic{found}")
        self._wanted |= layout.keys()
        self._show_rows()

    def options(self) -> ImportOptions:
        chosen: dict[str, Any] = {}
        for option, (label, _, read) in _FIELDS.items():
            if text := self.fields[option].currentText().strip():
                try:
                    chosen[option] = read(text)
                except ValueError:
                    raise LabgiError(f"{label} must be a number, not {text!r}.") from None
        return ImportOptions(patterns=self.patterns.text or None, **chosen)

    def offer(self, question: ChoiceNeededError) -> str:
        """List the candidates in their field, and say where to look."""
        if question.option not in self.fields:
            return f"{question.problem} Type one of these as Patterns: {', '.join(question.candidates)}."
        self._list(question.option, question.candidates)
        self._wanted.add(question.option)
        self._show_rows()
        self.fields[question.option].setFocus()
        return f"{self.reworded(question.problem)} Choose under {_FIELDS[question.option][0]}."

    @staticmethod
    def reworded(message: str) -> str:
        """A message with this form's labels in place of the command line's options."""
        labels = {option: entry[0] for option, entry in _FIELDS.items()}
        labels |= {"patterns": "Patterns", "row_major": labels["column_major"]}
        labels |= {f"no_{option}": label for option, label in labels.items()}
        return re.sub(
            r"(?<=[ (])--([a-z-]+)",
            lambda flag: f"“{labels.get(flag[1].replace('-', '_'), flag[0])}”",
            message,
        )

    def _show_rows(self) -> None:
        for option, combo in self.fields.items():
            is_wanted = self.everything.isChecked() or option in self._wanted or bool(combo.currentText())
            self._form.setRowVisible(combo, is_wanted)

    def _list(self, option: str, candidates: list[str]) -> None:
        combo, text = self.fields[option], self.fields[option].currentText()
        combo.clear()
        combo.addItems(["", *candidates[:200]])
        combo.setEditText(text)
