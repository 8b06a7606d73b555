"""XMP properties of a photo."""

from collections.abc import Iterator

from lxml import etree
from PIL import Image

_JPEG_SEGMENT_HEADER = b'http://ns.adobe.com/xap/1.0/\0'
_CONTAINER_PREFIXES = ('rdf', 'x', '')


def read_xmp_properties(image: Image.Image) -> dict[str, str]:
    """Read the properties of all XMP packets in an open image.

    Args:
        image: A Pillow image. Its pixels are not decoded.

    Returns:
        The text of each property, whether it is stored as an attribute or as an element. Keys
        have no namespace prefix (``GimbalYawDegree``), except in Pix4D's namespace, whose names
        are too generic for that (``Camera:Yaw``). A field of a structure is ``Structure/Field``,
        and the items of an array are joined by commas. The first packet takes precedence.
    """
    properties: dict[str, str] = {}
    # Cameras write undeclared prefixes, repeated attributes and unescaped text. The wrapper
    # element permits several root elements, and rules out a DTD.
    parser = etree.XMLParser(recover=True, resolve_entities=False, remove_comments=True)
    for packet in _iter_packets(image):
        root = etree.fromstring(b'<packet>%b</packet>' % packet.replace(b'\0', b''), parser)
        packet_properties: dict[str, list[str]] = {}
        for key, value in _iter_properties(root, ()):
            packet_properties.setdefault(key, []).append(value)
        for key, values in packet_properties.items():
            properties.setdefault(key, ','.join(values))
    return properties


def _iter_packets(image: Image.Image) -> Iterator[bytes]:
    if hasattr(image, 'applist'):  # Pillow's info['xmp'] holds only the last packet of a JPEG.
        for marker, content in image.applist:
            if marker == 'APP1' and content.startswith(_JPEG_SEGMENT_HEADER):
                yield content.removeprefix(_JPEG_SEGMENT_HEADER)
    elif packet := image.info.get('xmp'):
        yield packet.encode() if isinstance(packet, str) else bytes(packet)


def _iter_properties(
    element: etree._Element, parents: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    path = (*parents, *_get_key_parts(element, str(element.tag)))
    for name, value in element.items():
        if key_parts := _get_key_parts(element, name):
            yield '/'.join((*path, *key_parts)), value.strip()
    if path and (text := (element.text or '').strip()):
        yield '/'.join(path), text
    for child in element.iterchildren(etree.Element):
        yield from _iter_properties(child, path)


def _get_key_parts(element: etree._Element, name: str) -> tuple[str, ...]:
    """Return the key component for an XML ``name``, or nothing if it is RDF syntax."""
    if name.startswith('{'):
        uri, _, local_name = name[1:].partition('}')
        prefix = next((key or '' for key, value in element.nsmap.items() if value == uri), '')
        prefix = 'Camera' if 'pix4d.com/camera' in uri else prefix
    else:
        prefix, _, local_name = name.rpartition(':')
    if prefix in _CONTAINER_PREFIXES:
        return ()
    return (f'Camera:{local_name}' if prefix.lower() == 'camera' else local_name,)
