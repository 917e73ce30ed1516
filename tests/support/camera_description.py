"""The GenICam description of an industrial camera, so that the real GenApi enforces its ranges and locks."""

import re

from genicam import genapi

SENSOR = {"Width": 96, "Height": 64}


def _tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def _number(kind, name, **values):
    return f'<{kind} Name="{name}">{_tags(**values)}</{kind}>'


def _formula(kind, name, formula, **variables):
    names = "".join(f'<pVariable Name="{key}">{node}</pVariable>' for key, node in variables.items())
    return f'<{kind} Name="{name}">{names}<Formula>{formula}</Formula></{kind}>'


def _choice(name, entries, value=0, held_by=None):
    numbered = (
        entries.items() if isinstance(entries, dict) else ((e, n) for n, e in enumerate(entries.split()))
    )
    listed = "".join(f'<EnumEntry Name="{entry}"><Value>{n}</Value></EnumEntry>' for entry, n in numbered)
    holder = "" if held_by else _number("Integer", f"{name}Value", Value=value)
    pointer = _tags(pValue=held_by or f"{name}Value")
    return f'<Enumeration Name="{name}">{listed}{pointer}</Enumeration>{holder}'


def node_map(formats, exposure="ExposureTime", gain="Gain", hikrobot=False):
    """As a viewer might leave it: automatic exposure and gain, gamma, a corner region, a stray trigger."""
    nodes = [
        _choice("PixelFormat", formats, next(iter(formats.values()))),
        _choice("ExposureAuto", "Off Continuous", 1),
        _choice("GainAuto", "Off Continuous", 1),
        _choice("AdcBitDepth", "Bit10 Bit12", 1),
        _number("Float", exposure, pIsLocked="ExposureAutoValue", Value=5000, Min=20, Max=1e6),
        _number("Float", gain, pIsLocked="GainAutoValue", Value=12, Min=0, Max=24),
        _number("Float", "Gamma", Value=0.8, Min=0.25, Max=4),
        _number("Float", "BlackLevel", Value=0, Min=0, Max=10),
        _number("Float", "AcquisitionFrameRate", Value=30, Min=1, Max=1e6),
        _formula("SwissKnife", "ResultingFrameRate", "1e6 / (T + 10 * H)", T=exposure, H="Height"),
        _number("Integer", "GevTimestampTickFrequency", Value=125_000_000),
        _choice("TriggerSelector", "FrameBurstStart FrameStart"),
        _choice("TriggerMode", "Off On", held_by="TriggerModes"),
        '<Integer Name="TriggerModes"><pIndex>TriggerSelectorValue</pIndex><pValueIndexed Index="0">BurstOn'
        "</pValueIndexed><pValueDefault>FrameOn</pValueDefault></Integer>",
        _number("Integer", "BurstOn", Value=int(not hikrobot)),
        _number("Integer", "FrameOn", Value=0),
        _choice("TriggerSource", "Line2 Line0 Software"),
        _choice("TriggerActivation", "FallingEdge RisingEdge"),
        _number("Command", "TriggerSoftware", pValue="Fired", CommandValue=1),
        _number("Integer", "Fired", Value=0),
        _choice("LineSelector", "Line0 Line1"),
        _choice("LineSource", "Off ExposureActive"),
        _choice("LineMode", "Input Output"),
    ]
    if hikrobot:
        nodes = [node for node in nodes if not re.match(r'<\w+ Name="(TriggerSelector|LineSource)"', node)]
        nodes += [
            _choice("TriggerSelector", {"FrameBurstStart": 6}, 6),
            _number("Integer", "AcquisitionBurstFrameCount", Value=5),
            _choice("BinningHorizontal", {"BinningHorizontal1": 1, "BinningHorizontal2": 2}, 2),
            _choice("LineSource", "FrameBurstStartActive ExposureStartActive"),
            _number("Boolean", "StrobeEnabled", Value=0),
        ]
    for (size, whole), offset in zip(SENSOR.items(), ("OffsetX", "OffsetY"), strict=True):
        nodes += [
            _number("Integer", f"{size}Value", Value=8),
            _number("Integer", f"{offset}Value", Value=whole - 8),
            _number("Integer", size, pValue=f"{size}Value", Min=8, pMax=f"{size}Room", Inc=4),
            _number("Integer", offset, pValue=f"{offset}Value", Min=0, pMax=f"{offset}Room", Inc=2),
            _formula("IntSwissKnife", f"{size}Room", f"{whole} - A", A=f"{offset}Value"),
            _formula("IntSwissKnife", f"{offset}Room", f"{whole} - A", A=f"{size}Value"),
        ]
    versions = " ".join(
        f'{prefix}{part}Version="{number}"'
        for prefix in ("Schema", "")
        for part, number in (("Major", 1), ("Minor", 1), ("SubMinor", 0))
    )
    guid = "00000000-0000-0000-0000-000000000000"
    loaded = genapi.NodeMap()
    loaded.load_xml_from_string(
        '<RegisterDescription xmlns="http://www.genicam.org/GenApi/Version_1_1" ModelName="Fake" '
        f'VendorName="Test" StandardNameSpace="None" {versions} ProductGuid="{guid}" VersionGuid="{guid}">'
        f'<Category Name="Root"/>{"".join(nodes)}</RegisterDescription>'
    )
    return loaded
