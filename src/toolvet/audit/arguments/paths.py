"""Choose paths: a real file of the right kind for a tool that reads, and a new name for one that writes."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from toolvet.audit.arguments.knowledge import Knowledge
from toolvet.audit.arguments.slots import Slot, strings_in
from toolvet.audit.words import Stage, vocabulary, words
from toolvet.wire import Json

_FILE = ("file", "filename", "filepath", "pathname")
_FOLDER = ("dir", "directory", "folder", "cwd", "root", "workdir", "workspace", "repo", "repository")
_ENDS = ("source", "src", "destination", "dest", "dst", "input", "output", "out", "target", "from", "to", "old", "new")
_OUTPUT = ("destination", "dest", "dst", "output", "out", "save", "export", "new", "to")
_NOT_A_PATH = ("content", "text", "type", "format", "pattern", "id", "json", "url", "encoding", "mode", "extension")
_SAYS_PATH = re.compile(r"\W*(?:\w+ ){0,3}(?:path|file ?name|directory|folder)s?\b", re.IGNORECASE)
_SAYS_OUTPUT = re.compile(r"\b(?:save[sd]?|output|writ(?:e|ten)|export(?:ed)?|destination|to create)\b", re.IGNORECASE)

_KINDS = {
    ".docx": "docx word",
    ".xlsx": "xlsx excel workbook spreadsheet",
    ".pptx": "pptx powerpoint presentation",
    ".pdf": "pdf",
    ".png": "png image picture photo screenshot media",
    ".csv": "csv",
    ".db": "sqlite database db",
    ".ipynb": "ipynb notebook jupyter",
    ".zip": "zip",
    ".md": "markdown md",
    ".json": "json",
    ".html": "html",
    ".py": "python",
    ".txt": "txt",
}
_SAME_KIND = {".jpg": ".png", ".jpeg": ".png", ".gif": ".png", ".sqlite": ".db", ".sqlite3": ".db", ".htm": ".html"}


def takes_path(slot: Slot) -> bool:
    if slot.words[-1] in _NOT_A_PATH:
        return False
    if slot.called("path", *_FILE, *_FOLDER) or _SAYS_PATH.match(slot.description):
        return True
    about = vocabulary(slot.tool.name) | slot.described
    return slot.words[-1] in _ENDS and not about.isdisjoint({"path", *_FILE, *_FOLDER[:3], "image"})


def is_output(slot: Slot) -> bool:
    if slot.called(*_OUTPUT) or _SAYS_OUTPUT.search(slot.description.partition(". ")[0]):
        return True
    makes = not vocabulary(slot.tool.name).isdisjoint({"create", "new", "make", "mkdir", "save", "export", "write"})
    return makes and not slot.called("source", "src", "input", "template", "repo", "root", "project", "cwd")


def paths(slot: Slot, knowledge: Knowledge, siblings: Json) -> list[str]:
    suffixes = _suffixes(slot, knowledge)
    files, folders = _files(knowledge, suffixes, siblings), _folders(slot, knowledge)
    new_folder = f"{knowledge.roots[0]}/{knowledge.fresh_name}"
    new_files = [new_folder + suffix for suffix in dict.fromkeys([*suffixes[:2], ".txt"])]
    if _takes_folder(slot):
        new_first = is_output(slot) and not slot.tool.nouns.isdisjoint(_FOLDER)
        ranked = [new_folder, *folders] if new_first else [*folders[:2], new_folder, *files[:1], *folders[2:]]
    elif is_output(slot) and not _adds_to_a_file(slot, files, suffixes):
        ranked = [new_files[0], *files[:1], *new_files[1:], folders[0], *files[1:]]
    else:
        ranked = [*files[:2], folders[0], new_files[0], *files[2:]]
    ranked = ranked[:8]
    relative = [_relative(path, knowledge) for path in ranked[:2]]
    if re.search(r"\brelative (?:path|to)\b", slot.description, re.IGNORECASE) and "bsolute" not in slot.description:
        return [*relative, *ranked]
    return [*ranked[:2], *relative, *ranked[2:]]


def existing_files(slot: Slot, knowledge: Knowledge, siblings: Json) -> list[str]:
    """Return existing files that the call does not name yet, to test whether the tool overwrites one."""
    named = strings_in(siblings)
    return [path for path in _files(knowledge, _suffixes(slot, knowledge), siblings) if path not in named]


def of_the_kinds_in(text: str, knowledge: Knowledge) -> list[str]:
    """Return the files whose extension the text names, as in "must be an image (.jpg, .png)"."""
    suffixes = [_suffix(f"file{suffix}") for suffix in re.findall(r"(?<![\w./])\.[A-Za-z]\w{1,5}\b", text)]
    return [path for path in _files(knowledge, suffixes, {}) if _suffix(path) in suffixes]


def _takes_folder(slot: Slot) -> bool:
    if slot.called(*_FOLDER, "project") or slot.called(*_FILE):
        return not slot.called(*_FILE)
    if _suffixes_in(slot.name):
        return False
    about = slot.described if slot.described & {*_FOLDER, *_FILE} else vocabulary(slot.tool.name)
    searches = not {"list", "search", "tree", "find", "ls", "grep"}.isdisjoint(words(slot.tool.name))
    return (not about.isdisjoint(_FOLDER) and about.isdisjoint(_FILE)) or (searches and slot.words == ("path",))


def _adds_to_a_file(slot: Slot, files: list[str], suffixes: list[str]) -> bool:
    """Tell whether a creating tool needs an existing file, as `create_chart` does and `create_document` does not."""
    if slot.called(*_OUTPUT) or slot.tool.stage is Stage.SAVE or _SAYS_OUTPUT.search(slot.description):
        return False
    whole = {"file", "document", "workbook", "presentation", "database", "notebook"}
    return bool(files) and _suffix(files[0]) in suffixes[:1] and slot.tool.nouns.isdisjoint(whole)


def suffixes_spoken_of(slot: Slot) -> list[str]:
    """Return the extensions of the file types that the slot or its tool mentions, the slot's own first."""
    near = [slot.name, slot.description, slot.tool.name]
    if "file" not in slot.tool.nouns:
        near.append(slot.tool.description.strip().partition("\n")[0])
    return [suffix for text in near for suffix in _suffixes_in(text)]


def _suffixes(slot: Slot, knowledge: Knowledge) -> list[str]:
    spoken, theme = suffixes_spoken_of(slot), _theme(knowledge.about)
    ranked = [*spoken, *theme] if slot.called(*_OUTPUT) else [*_suffixes_in(slot.name), *theme, *spoken]
    return list(dict.fromkeys(ranked))


def _suffixes_in(text: str) -> list[str]:
    return [suffix for suffix, names in _KINDS.items() if not vocabulary(text).isdisjoint(names.split())]


@lru_cache(maxsize=4)
def _theme(about: str) -> list[str]:
    """Return the extension of the file type that the tools' descriptions mention every few sentences, if any."""
    everywhere = words(about)
    mentions = {suffix: sum(map(everywhere.count, names.split())) for suffix, names in _KINDS.items()}
    main = max(mentions, key=mentions.__getitem__)
    return [main] if mentions[main] * 60 > len(everywhere) > 0 else []


def _files(knowledge: Knowledge, suffixes: list[str], siblings: Json) -> list[str]:
    named = strings_in(siblings)
    inside = tuple(f"{path}/" for path in named if path in knowledge.folders)
    used = {path: age for age, path in enumerate(knowledge.used)}

    def rank(path: str) -> tuple[object, ...]:
        kind = suffixes.index(_suffix(path)) if _suffix(path) in suffixes else len(suffixes)
        elsewhere = not path.startswith(inside or f"{knowledge.roots[0]}/")
        is_text = _suffix(path) in (".txt", ".md")
        return (
            path in named,
            elsewhere,
            kind,
            used.get(path, len(used)),
            not is_text,
            path.count("/"),
            path,
        )

    material = (path for path in knowledge.files if not path.startswith(tuple(knowledge.configured)))
    return sorted((path for path in material if not _hidden(path, knowledge)), key=rank)


def _folders(slot: Slot, knowledge: Knowledge) -> list[str]:
    repositories = [path.removesuffix("/.git") for path in knowledge.folders if path.endswith("/.git")]
    wanted = not {"repo", "repository", "git"}.isdisjoint({*slot.words, *slot.described, *slot.tool.nouns})
    others = sorted(path for path in knowledge.folders if not _hidden(path, knowledge))
    return list(dict.fromkeys([*(repositories if wanted else []), *knowledge.roots, *others]))


def _suffix(path: str) -> str:
    suffix = PurePosixPath(path).suffix.lower()
    return _SAME_KIND.get(suffix, suffix)


def _relative(path: str, knowledge: Knowledge) -> str:
    root = next((root for root in knowledge.roots if f"{path}/".startswith(f"{root}/")), None)
    return path if root is None else path[len(root) + 1 :] or "."


def _hidden(path: str, knowledge: Knowledge) -> bool:
    return any(part.startswith(".") or part == "node_modules" for part in _relative(path, knowledge).split("/"))
