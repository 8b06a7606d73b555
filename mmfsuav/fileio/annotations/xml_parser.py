"""Parsing XML annotation files without loading entities or DTDs."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.text_parser import MAX_TEXT_BYTES
from mmfsuav.utils.files import read_bytes

_LEADING_WHITESPACE = re.compile(rb'\A(?:\xef\xbb\xbf)?(\s+)(<\?xml[^>]*>)')


class XmlElement(NamedTuple):
    """An lxml element and its file. Tags are compared in lower case and without a namespace."""

    path: Path
    element: Any

    @property
    def tag(self) -> str:
        return str(self.element.tag).rpartition('}')[2].lower()

    @property
    def location(self) -> str:
        """The file and line, for error messages."""
        return f'{self.path}:{self.element.sourceline}'

    @property
    def text(self) -> str:
        """The text before the first child, with normalized whitespace."""
        return ' '.join((self.element.text or '').split())

    @property
    def attributes(self) -> dict[str, str]:
        return {name.lower(): value.strip() for name, value in self.element.items()}

    @property
    def children(self) -> list[XmlElement]:
        return [XmlElement(self.path, child) for child in self.element.iterchildren(etree.Element)]

    def find_all(self, *tags: str) -> list[XmlElement]:
        """Return the descendants that are reached through ``tags``, one tag per level."""
        elements = [self]
        for tag in tags:
            elements = [c for parent in elements for c in parent.children if c.tag == tag]
        return elements

    def find_child(self, tag: str) -> XmlElement | None:
        """Return the child named ``tag``, or None. A second such child is an error."""
        first, second, *_ = *self.find_all(tag), None, None
        if second is not None:
            raise InputError(f'{second.location}: a second <{tag}> in one <{self.tag}>')
        return first

    def require_child(self, tag: str) -> XmlElement:
        """Return the child named ``tag``, which must have text or children."""
        child = self.find_child(tag)
        if child is None or not (child.text or len(child.element)):
            location = (child or self).location
            raise InputError(f'{location}: <{self.tag}> has no <{tag}>, or an empty one')
        return child

    def to_record(self) -> dict[str, str]:
        """Return the text of each child, by tag."""
        return {child.tag: child.text for child in self.children}


def parse_xml(path: Path) -> XmlElement:
    """Return the root element of a file. An empty file is an ``<annotation>`` without children."""
    content = read_bytes(path, MAX_TEXT_BYTES)
    if not content.removeprefix(b'\xef\xbb\xbf').strip():
        content = b'<annotation/>'
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        # XML allows no blank line before the declaration. Swapping them keeps the line numbers.
        root = etree.fromstring(_LEADING_WHITESPACE.sub(rb'\2\1', content), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f'{path}:{error.lineno}: not valid XML in UTF-8 ({error.msg})') from error
    dtd = root.getroottree().docinfo.internalDTD
    if dtd is not None and dtd.entities():
        raise InputError(f'{path}:1: XML entities are not supported; delete the DOCTYPE')
    return XmlElement(path, root)
