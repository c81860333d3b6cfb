"""The library behind Feedline's audio and video operations. Use them through `feedline.ops`."""

import pathlib

LIBRARY: pathlib.Path = pathlib.Path(__file__).with_name("libfeedline_media.so")
