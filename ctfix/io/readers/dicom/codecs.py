"""A pydicom plugin for the JPEG families, whose decoders let other threads run meanwhile."""

from collections.abc import Callable
from functools import cache

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_CODECS: dict[uid.UID, Callable[[bytes], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}


@cache
def decoder_for(syntax: uid.UID) -> Decoder:
    if syntax not in _CODECS:
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder


def is_available(syntax: uid.UID) -> bool:
    """Part of pydicom's plugin interface, as is `decode_frame`."""
    return syntax in _CODECS


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    # libjpeg would make up the rest of an image that is cut short.
    if b"\xff\xd9" not in data.rstrip(b"\0")[-16:]:
        raise EOFError("its image ends early")
    image = _CODECS[runner.transfer_syntax](data)
    runner.set_option("bits_allocated", 8 * image.itemsize)
    return image.tobytes()
