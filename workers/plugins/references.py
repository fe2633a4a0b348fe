"""Static analysis of a plug-in's code: the modules that it imports, and the files that it names."""

import dis
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import translate
from functools import lru_cache
from pathlib import Path, PurePosixPath
from types import CodeType

MAX_PATH_LENGTH = 255
"""A longer string is not treated as a path."""

_IMPORT_OPCODE = re.compile(re.escape(bytes([dis.opmap["IMPORT_NAME"]])))
_SUFFIX = re.compile(r"\.[A-Za-z]\w*")
_GLOB_PATTERN = re.compile(r"[^\s*?]*[*?]\S*\.\w+")
_FILE_ACCESS = re.compile(
    r"__file__|__spec__|resources|pkgutil|path|open|load|(?<!sp|th|al)read|glob(?!al)|dir(?!ection)",
    re.IGNORECASE,
)
"""Matches part of an identifier, except in common words such as "spread", "global" and "direction"."""
_DYNAMIC_IMPORTS = frozenset(
    {"__import__", "import_module", "spec_from_file_location", "runpy", "exec", "eval"}
)


@dataclass
class CodeReferences:
    """What some code refers to, in any branch of any function."""

    modules: set[str] = field(default_factory=set)
    """The first part of each imported name. That of a relative import usually resolves to nothing."""
    identifiers: set[str] = field(default_factory=set)
    path_parts: set[str] = field(default_factory=set)
    """Its string constants, split at slashes."""
    path_patterns: set[str] = field(default_factory=set)
    """Its glob patterns, and a pattern for each suffix such as the ".npy" of an f-string."""

    @property
    def may_read_files(self) -> bool:
        return self.has_dynamic_imports or any(map(_FILE_ACCESS.search, self.identifiers))

    @property
    def has_dynamic_imports(self) -> bool:
        return not self.identifiers.isdisjoint(_DYNAMIC_IMPORTS)

    def mentions_path(self, relative_path: PurePosixPath) -> bool:
        """Return whether the code's strings name every part of the path."""
        pattern = _compile_patterns(frozenset(self.path_patterns))
        return all(part in self.path_parts or pattern.match(part) for part in relative_path.parts)

    def add_source_file(self, path: Path) -> None:
        """Add a Python file without running it. If it does not compile, importing it will report why."""
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.add_code(compile(path.read_bytes(), path, "exec", dont_inherit=True))

    def add_code(self, code: CodeType) -> None:
        """Add a code object, and those of the functions and classes that it defines."""
        self.identifiers.update(code.co_names)
        # `dis.get_instructions` is 50 times slower than this. Each instruction is an opcode byte and an argument byte.
        opcodes, arguments = code.co_code[::2], code.co_code[1::2]
        for match in _IMPORT_OPCODE.finditer(opcodes):
            index = match.start()
            high_byte = arguments[index - 1] if opcodes[index - 1] == dis.EXTENDED_ARG else 0
            self.add_module(code.co_names[high_byte << 8 | arguments[index]])
        self._add_constant(code.co_consts)

    def add_module(self, name: str) -> None:
        if name:
            self.modules.add(name.partition(".")[0])

    def add_string(self, text: str) -> None:
        if len(text) > MAX_PATH_LENGTH or "\n" in text:
            return
        for part in set(text.replace("\\", "/").split("/")) - self.path_parts:
            self.path_parts.add(part)
            if _SUFFIX.fullmatch(part):
                self.path_patterns.add(f"*{part}")
            elif _GLOB_PATTERN.fullmatch(part):
                self.path_patterns.add(part)

    def _add_constant(self, constant: object) -> None:
        if isinstance(constant, str):
            self.add_string(constant)
        elif isinstance(constant, CodeType):
            self.add_code(constant)
        elif isinstance(constant, tuple | frozenset):
            for item in constant:
                self._add_constant(item)


@lru_cache(16)
def _compile_patterns(glob_patterns: frozenset[str]) -> re.Pattern[str]:
    """Return one expression that matches any of the patterns. The empty pattern matches no file name."""
    return re.compile("|".join(map(translate, ["", *glob_patterns])))
