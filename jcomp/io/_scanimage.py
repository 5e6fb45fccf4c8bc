"""ScanImage's TIFFs. Channels vary fastest, then a plane's frames, then planes, then volumes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile, matlabstr2py

from . import _series, _tiff
from ._dense import stack_source, stacked
from ._source import Options, Refusal, Source

_SETTING = re.compile(r"([\w.]+|Frame Number) *= *([^\r\n]*)")
_PREFIX = re.compile(r"^(scanimage\.)?(SI\d?|state\.acq)\.(hStackManager\.)?")


class Layout(NamedTuple):
    """How an acquisition's pages follow one another."""

    channels: int
    averaged: int  # frames that are scanned for each that is saved
    planes: int = 1
    repeats: int = 1  # saved frames of a plane, before the next
    flyback: int = 0  # frames between volumes, while the focus returns


@contextmanager
def open_files(files: list[Path], options: Options) -> Iterator[Source]:
    """Open the time points of some files. A volume can begin in one and end in the next."""
    with _series.one_at_a_time(_tiff.open_tiff) as opened:
        page, layout = opened(files[0]).pages.first, _layout(_settings(opened(files[0])))
        pages, counters = [], []
        for file in files:
            settings, count = _settings(opened(file)), len(opened(file).pages)
            if (_layout(settings), opened(file).pages.first.shape) != (layout, page.shape):
                raise Refusal(f"{file.name} has other channels, planes or sizes; read it by itself")
            frame = _setting(settings, 1, "frameNumberAcquisition", "frameNumbers", "Frame Number")
            counters.append((frame - 1) // layout.averaged * layout.channels + np.arange(count))
            pages += [(file, number) for number in range(count)]
        table, unused = _time_points(np.concatenate(counters), layout)
        axes = [name for name, n in zip((None, "z", "channel"), table.shape, strict=True) if n > 1]
        table = np.atleast_1d(table.squeeze())

        def pixels(number: int) -> np.ndarray:
            file, index = pages[table.flat[number]]
            return opened(file).pages[index].asarray()

        images = stacked(pixels, (*table.shape, *page.shape), np.dtype(page.dtype), table.ndim)
        if unused:
            images = images.warned(f"{unused:,} pages of unfinished volumes are left out")
        yield stack_source(replace(images, axes=(None, *axes[1:], "y", "x")), options)


def _time_points(counter: np.ndarray, layout: Layout) -> tuple[np.ndarray, int]:
    """Arrange pages by time, plane and channel, from each one's number in its acquisition.

    The pages of unfinished volumes are only counted.
    """
    channels, _, planes, repeats, flyback = layout
    if counter[0] == 0:  # a stack that stopped early has fewer planes
        planes = max(1, min(planes, len(counter) // (repeats * channels)))
    size, cycle = planes * repeats * channels, (planes * repeats + flyback) * channels
    first, last = counter[: max(0, len(counter) - size + 1)], counter[size - 1 :]
    starts = np.flatnonzero((first % cycle == 0) & (last == first + size - 1))
    if len(starts) == 0:
        raise Refusal("it holds no whole volume; read the folder with all its acquisition's files")
    table = np.add.outer(starts, np.arange(size).reshape(planes, repeats, channels))
    unused = int(np.sum(counter % cycle < size)) - table.size
    return table.swapaxes(1, 2).reshape(-1, planes, channels), unused


def _settings(file: TiffFile) -> dict[str, str]:
    text = f"{file.pages.first.software}\n{file.pages.first.description}"
    return {_PREFIX.sub("", name): value for name, value in _SETTING.findall(text)}


def _setting(settings: dict[str, str], default: int, *names: str) -> int:
    """Return the first of these that is a finite number. Names differ between versions."""
    for value in (matlabstr2py(settings[name]) for name in names if name in settings):
        if isinstance(value, int | float) and np.isfinite(value):
            return int(value)
    return default


def _layout(settings: dict[str, str]) -> Layout:
    number = partial(_setting, settings)
    saved = settings.get("hChannels.channelSave") or settings.get("channelsSave") or "1"
    channels = number(np.size(matlabstr2py(saved)), "numberOfChannelsSave")
    averaged = number(1, "hScan2D.logAverageFactor", "acqNumAveragedFrames", "numAvgFramesSave")
    planes = number(1, "actualNumSlices", "numSlices", "stackNumSlices", "numberOfZSlices")
    if planes <= 1 or not number(1, "enable"):
        return Layout(channels, averaged)
    repeats = max(1, number(1, "framesPerSlice", "acqNumFrames", "numberOfFrames") // averaged)
    flyback = number(0, "numFramesPerVolumeWithFlyback") - number(0, "numFramesPerVolume")
    if "numFramesPerVolumeWithFlyback" not in settings:
        discards = number(0, "hFastZ.enable", "fastZEnable")
        flyback = discards * number(0, "hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames")
    return Layout(channels, averaged, planes, repeats, flyback)
