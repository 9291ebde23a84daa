"""Access an xlsx file as an OOXML package: a zip archive of XML parts that refer to each other."""

import io
import posixpath
import zipfile
from copy import copy
from functools import cached_property
from typing import Self
from urllib.parse import unquote

# Reading a workbook with the default part names parses no XML here, and does not load lxml.
lazy from lxml import etree
lazy from lxml.etree import _Element as Element

from nbtui.core.errors import InputError
from nbtui.corpus.table import UnsupportedEditError

DEFAULT_WORKBOOK_PART_NAME = "xl/workbook.xml"
# calamine finds these parts by their conventional names, and not by relationship.
_NAMED_PART_TYPES = ("sharedStrings", "styles")
_PACKAGE_ROOT = ""  # The source of the relationships in _rels/.rels.


class XlsxPackage:
    """The parts in `archive`, parsed on demand. `display_name` identifies the file in error messages."""

    def __init__(self, display_name: str, archive: zipfile.ZipFile) -> None:
        self._display_name = display_name
        self._archive = archive
        self._roots_by_part: dict[str, Element] = {}
        self._edited_part_names: set[str] = set()
        self.part_names = archive.namelist()
        self.uncompressed_size = sum(entry.file_size for entry in archive.infolist())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Open the `content` of a workbook that has been read successfully before."""
        return cls("the workbook", zipfile.ZipFile(io.BytesIO(content)))

    @cached_property
    def workbook_part_name(self) -> str:
        """The name of the main part, which is the target of the package's officeDocument relationship."""
        main_parts = self.get_related_parts(_PACKAGE_ROOT, "officeDocument")
        return next(iter(main_parts.values()), DEFAULT_WORKBOOK_PART_NAME)

    def has_worksheets(self) -> bool:
        """Return whether the main part refers to worksheets, as that of a docx or pptx file does not."""
        try:
            return bool(self.get_related_parts(self.workbook_part_name, "worksheet"))
        except UnsupportedEditError:  # The relationships are malformed.
            return False

    def read_part(self, part_name: str) -> bytes:
        """Return the decompressed part. Raise `InputError` if it is missing or corrupt."""
        try:
            with self._archive.open(part_name) as stream:
                # An unbounded read decompresses everything before it truncates to the declared size.
                return stream.read(self._archive.getinfo(part_name).file_size + 1)
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has its own exception types.
            raise InputError(
                f"Cannot read {self._display_name}: it is damaged or cut short ({error})."
            ) from error

    def parse_part(self, part_name: str) -> Element:
        """Return the part's cached root element. Raise `UnsupportedEditError` if it cannot be parsed."""
        if part_name not in self._roots_by_part:
            parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
            try:
                self._roots_by_part[part_name] = etree.fromstring(self.read_part(part_name), parser)
            except (etree.XMLSyntaxError, InputError) as error:
                raise UnsupportedEditError(
                    f"the workbook's part {part_name} is missing or malformed"
                ) from error
        return self._roots_by_part[part_name]

    def edit_part(self, part_name: str) -> Element:
        """Return the part's root element, and mark it so that `to_bytes` writes any changes to it."""
        self._edited_part_names.add(part_name)
        return self.parse_part(part_name)

    def get_related_parts(self, part_name: str, relationship_type: str) -> dict[str, str]:
        """Return the names of the parts that `part_name` refers to, by relationship id.

        `relationship_type` is the last segment of the type's URI, such as "worksheet".
        """
        directory, base_name = posixpath.split(part_name)
        relationships_part_name = posixpath.join(directory, "_rels", f"{base_name}.rels")
        if relationships_part_name not in self.part_names:
            return {}
        part_names_by_id = {}
        for relationship in self.parse_part(relationships_part_name):
            if relationship.get("Type", "").endswith(f"/{relationship_type}"):
                target = posixpath.join(directory, unquote(relationship.get("Target", "")))
                part_names_by_id[relationship.get("Id", "")] = posixpath.normpath(target).lstrip("/")
        return part_names_by_id

    def get_sheet_parts(self) -> dict[str, str]:
        """Return the part name of each worksheet, by sheet name."""
        part_names_by_id = self.get_related_parts(self.workbook_part_name, "worksheet")
        return {
            sheet.get("name", ""): part_names_by_id[str(value)]
            for sheet in self.parse_part(self.workbook_part_name).iterfind("{*}sheets/{*}sheet")
            for attribute, value in sheet.items()
            if str(attribute).endswith("}id") and value in part_names_by_id
        }

    def find_renamed_parts(self) -> dict[str, str]:
        """Return the conventional name of the shared strings and the styles, by any other name they have."""
        if {f"xl/{part_type}.xml" for part_type in _NAMED_PART_TYPES} <= set(self.part_names):
            return {}
        directory = posixpath.dirname(self.workbook_part_name)
        return {
            part_name: conventional_name
            for part_type in _NAMED_PART_TYPES
            for part_name in self.get_related_parts(self.workbook_part_name, part_type).values()
            if (conventional_name := posixpath.join(directory, f"{part_type}.xml")) not in self.part_names
        }

    def copy_with_part_names(self, new_names: dict[str, str]) -> bytes:
        """Return an uncompressed copy in which the parts that are keys of `new_names` are renamed."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for part_name in dict.fromkeys(self.part_names):
                archive.writestr(new_names.get(part_name, part_name), self.read_part(part_name))
        return output.getvalue()

    def to_bytes(self) -> bytes:
        """Return the edited package. Parts that were not edited are copied byte for byte."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for entry in self._archive.infolist():
                if entry.filename in self._edited_part_names:
                    root = self.parse_part(entry.filename)
                    content = etree.tostring(root, encoding="UTF-8", xml_declaration=True, standalone=True)
                else:
                    content = self.read_part(entry.filename)
                archive.writestr(copy(entry), content)
        return output.getvalue()


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return element.tag.rpartition("}")[2]
