"""Real cameras' GenICam descriptions, on the real GenApi, with a dictionary where the camera's registers are.

A description says which features there are, their kinds, their choices and what locks them. What the camera
would answer is not in it. So every feature is taken to be present, and limits and lines are set here.
"""

import gzip
import re
from collections import defaultdict
from xml.etree import ElementTree

from genicam import genapi

ASKED_OF_THE_CAMERA = ("pIsImplemented", "pIsAvailable", "pMin", "pMax", "pInc")
SIZES = {"Width": 1280, "Height": 960, "OffsetX": 1264, "OffsetY": 944}


class Registers(genapi.AbstractPort):
    def __init__(self):
        super().__init__()
        self.bytes = defaultdict(int)

    def get_access_mode(self):
        return genapi.EAccessMode.RW

    def read(self, address, length):
        return bytes(self.bytes[address + n] for n in range(length))

    def write(self, address, data):
        self.bytes.update(enumerate(bytes(data), address))


class Description:
    def __init__(self, path):
        data = gzip.decompress(path.read_bytes())
        self._root = ElementTree.fromstring(data[data.index(b"<RegisterDescription") : data.rindex(b">") + 1])
        self._space = self._root.tag.partition("}")[0][1:]
        for element in self._root.iter():
            element.tag = element.tag.partition("}")[2]
            element[:] = [part for part in element if not part.tag.endswith(ASKED_OF_THE_CAMERA)]
        self._features = {
            each.get("Name", ""): each
            for each in self._root.iter()
            if each.tag not in ("EnumEntry", "pVariable")
        }
        for name in {"TriggerDelay", "Gain", "ExposureTimeAbs"} & self._features.keys():
            if self._features[name].tag != "Category":
                self.hold(name, 1, Min=0, Max=1e6)
        for name, most in SIZES.items():
            self.hold(name, most * name.startswith(("W", "H")), Min=0, Max=most)

    def hold(self, name, value, **limits):
        """Give a number its own value and limits, in place of registers that only the camera can fill."""
        feature = self._features[name]
        feature.tag = "Integer" if "Int" in feature.tag else "Float"
        feature[:] = feature.findall("pIsLocked")
        for tag, text in {"Value": value, **limits}.items():
            ElementTree.SubElement(feature, tag).text = str(text)

    def reach(self, rate_hz):
        """The highest frame rate. Where no feature tells it, it is the limit of the one that sets it."""
        told = [
            name for name in self._features if re.fullmatch(r".*Resulting.*Rate(Abs)?|.*FrameRateLimit", name)
        ]
        for name in told:
            self.hold(name, rate_hz)
        for name in {"AcquisitionFrameRate", "AcquisitionFrameRateAbs"} & self._features.keys():
            self.hold(name, 1, Min=0.1, Max=1e6 if told else rate_hz)

    def offer(self, name, *choices):
        """Leave only the choices that this model has, of those that its family's description lists."""
        feature = self._features[name]
        feature[:] = [e for e in feature if e.tag != "EnumEntry" or _symbol(e) in choices]

    def lines(self, **modes):
        """Each line has its own LineMode, which begins as given."""
        self.offer("LineSelector", *modes)
        held = ElementTree.SubElement(self._root, "Integer", Name="ModeOfLine")
        ElementTree.SubElement(held, "pIndex").text = "LineSelector"
        for line, mode in modes.items():
            ElementTree.SubElement(
                held, "pValueIndexed", Index=self._number("LineSelector", line)
            ).text = f"{line}Is"
            each = ElementTree.SubElement(self._root, "Integer", Name=f"{line}Is")
            ElementTree.SubElement(each, "Value").text = self._number("LineMode", mode)
        ElementTree.SubElement(held, "ValueDefault").text = self._number("LineMode", "Input")
        self._features["LineMode"].find("pValue").text = "ModeOfLine"

    def node_map(self):
        self._root.set("xmlns", self._space)
        nodes, registers = genapi.NodeMap(), Registers()
        nodes.load_xml_from_string(ElementTree.tostring(self._root, "unicode"))
        nodes.connect(registers, "Device")
        vars(nodes)["registers"] = registers  # GenApi does not keep its port alive
        return nodes

    def _number(self, name, choice):
        entries = self._features[name].findall("EnumEntry")
        return next(entry.findtext("Value") for entry in entries if _symbol(entry) == choice)


def _symbol(entry):
    return entry.findtext("Symbolic") or entry.get("Name")
