"""Fonts that cover the scripts of users' class names."""

from functools import cache
from importlib.resources import files

from PIL import ImageFont

_FIRST_CJK_CHARACTER = '\u2e80'


def get_font_path(text: str) -> str:
    """Return Noto Sans CJK if ``text`` has East Asian characters, and otherwise DejaVu Sans.

    Pillow's default font covers little beyond ASCII.
    """
    if max(text, default=' ') >= _FIRST_CJK_CHARACTER:
        return str(files('noto_cjk_sans_jp_regular') / 'NotoSansCJKjp-Regular.otf')
    from matplotlib import get_data_path  # slow to import

    return f'{get_data_path()}/fonts/ttf/DejaVuSans.ttf'


def load_font(text: str, size: int) -> ImageFont.FreeTypeFont:
    """Return a cached font of ``size`` pixels that can render ``text``."""
    return _load_truetype(get_font_path(text), size)


_load_truetype = cache(ImageFont.truetype)
