"""Which of a folder's files belong to a task, and which a candidate must never see."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ae_grpc.api.languages import language_of

# A larger file is data: it is not searched for markers, and is linked rather than copied.
MAX_SOURCE_BYTES = 1 << 20

_MAX_CREDENTIAL_BYTES = 16 << 10
_PRIVATE_NAME = re.compile(
    r"__pycache__|openevolve_output"
    r"|.*\.(?:env|pem|key|p12|pfx|jks|keystore|kdbx|tfstate|token)|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|(?:credentials|secrets?|token|kubeconfig)(?:\.(?:json|toml|ya?ml|ini|cfg|txt))?",
    re.IGNORECASE,
)
# The dotfiles that a build needs. One with a login in it stays closed like any other.
_BUILD_SETTINGS = re.compile(
    r"\.(?:cargo|npmrc|swcrc|browserslistrc|clang-(?:format|tidy)|(?:rustfmt|clippy)\.toml"
    r"|(?:babel|eslint|mocha|postcss)rc(?:\.\w+)?)"
)
_LOGIN = re.compile(
    rb"""(?i)(?:token|_auth|authorization|pass|secret|key)\w*["']?\s*[=:]|://[^/\s]+@"""
)
# A folder of this name is as likely to be a package, of a lexer or of a client's login code.
_PACKAGE_NAMES = ("token", "secret", "credentials")
_MANIFESTS = ("CMakeLists.txt", "Makefile", "Cargo.toml", "go.mod", "go.sum", "package.json")
_NOT_CODE = ("text", "toml", "yaml", "json", "xml", "html", "markdown", "bash", "sql")
_PRIVATE_TEXT = re.compile(
    rb'PRIVATE KEY-----|"(?:refresh_token|client_secret)"\s*:\s*"'
    rb"|\baeg_[\w-]{43}"  # A proxy's named token.
)
_KEY_SUFFIXES = ("", ".json", ".txt", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".crt")
# Files that mark a virtualenv, a proxy's state, and builds or copies of a program.
SAVED_MARK = ".ae-saved"
_BUILD_MARKS = ("CACHEDIR.TAG", "CMakeCache.txt")
_MARKS = (SAVED_MARK, "pyvenv.cfg", "proxy.db", *_BUILD_MARKS)


@dataclass
class Inventory:
    """Paths relative to a folder, in a fixed order.

    Attributes:
        files: The regular files, and their sizes.
        links: Symbolic links, and installed packages, which are not looked into.
        private: Dotfiles, credentials, virtualenvs, builds, and a proxy's state.
        excluded: What the task's settings leave out.
    """

    files: dict[Path, int] = field(default_factory=dict)
    links: list[Path] = field(default_factory=list)
    private: list[Path] = field(default_factory=list)
    excluded: list[Path] = field(default_factory=list)


def take_inventory(root: Path, exclude: Sequence[str] = ()) -> Inventory:
    """`exclude` are lines as in `.gitignore`."""
    inventory, excludes = Inventory(), matcher(exclude)
    unread = [(Path(), False)]  # With each folder, whether only its code belongs to the task.
    while unread:
        folder, only_code = unread.pop()
        for entry in entries_of(root / folder):
            path, is_link = folder / entry.name, entry.is_symlink()
            is_folder = not is_link and entry.is_dir()
            if excludes(f"{path}{'/' * is_folder}"):
                inventory.excluded.append(path)
            elif is_folder and entry.name.lower() in _PACKAGE_NAMES and _holds_code(entry):
                unread.append((path, True))
            elif is_private(entry) or (only_code and not is_folder and not is_code(entry.name)):
                inventory.private.append(path)
            elif is_link or entry.name == "node_modules":
                inventory.links.append(path)
            elif is_folder:
                unread.append((path, only_code))
            elif entry.is_file():
                inventory.files[path] = entry.stat().st_size
    inventory.files = dict(sorted(inventory.files.items(), key=lambda pair: pair[0].parts))
    return inventory


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Raises `ValueError` for a line that `.gitignore` could not have."""
    if not patterns:
        return lambda _: False
    import pathspec  # Slow to import.

    return pathspec.GitIgnoreSpec.from_lines(patterns).match_file


def is_code(name: str) -> bool:
    return name in _MANIFESTS or language_of(name).name not in _NOT_CODE


def _holds_code(folder: Path) -> bool:
    return any(is_code(name) for _, _, names in os.walk(folder) for name in names)


def holds_login(settings: bytes) -> bool:
    return bool(_LOGIN.search(settings))


def entries_of(folder: Path) -> list[Path]:
    """A folder that cannot be read has none."""
    names = os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else []  # noqa: PTH208
    return [folder / name for name in sorted(names)]  # Paths are slow to compare.


def is_private(path: Path) -> bool:
    """Goes by the name and, where that says nothing, by what the file or folder holds."""
    if _PRIVATE_NAME.fullmatch(path.name) or not os.access(path, os.R_OK):
        return True
    if path.name.startswith(".") and not _BUILD_SETTINGS.fullmatch(path.name):
        return True
    if path.is_file() and (path.name.startswith(".") or path.parent.name == ".cargo"):
        return path.stat().st_size > _MAX_CREDENTIAL_BYTES or holds_login(path.read_bytes())
    if path.is_dir():
        return any(os.access(path / each, os.F_OK) for each in _MARKS)
    return (
        path.suffix.lower() in _KEY_SUFFIXES
        and path.is_file()
        and path.stat().st_size <= _MAX_CREDENTIAL_BYTES
        and bool(_PRIVATE_TEXT.search(path.read_bytes()))
    )


def is_build(folder: Path) -> bool:
    return any(os.access(folder / each, os.F_OK) for each in _BUILD_MARKS)


def is_for_judge(path: Path | str) -> bool:
    """Whether a path within a task is under `private/`, which only the evaluator may read."""
    return os.fspath(path).partition("/")[0].lower() == "private"


def named(root: Path, name: str) -> Path | None:
    """Finds a file whatever its letter case, preferring the exact spelling."""
    matches = [each for each in root.iterdir() if each.name.lower() == name and each.is_file()]
    return max(matches, key=lambda each: each.name == name, default=None)
