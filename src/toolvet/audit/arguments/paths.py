"""Choose paths: a real file of the right kind for a tool that reads, and a new name for one that writes."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from toolvet.audit.arguments.knowledge import ServerKnowledge
from toolvet.audit.arguments.slots import Slot, strings_in
from toolvet.audit.guesses import GUESSES, word_list
from toolvet.audit.words import ToolStage, split_words, word_set
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json

_FILE_WORDS = word_list("arguments", "file")
_FOLDER_WORDS = word_list("arguments", "folder")
_SOURCE_OR_TARGET_WORDS = word_list("arguments", "source_or_target")
_OUTPUT_WORDS = word_list("arguments", "output")
_NON_PATH_WORDS = word_list("arguments", "no_path")
_PATH_DESCRIPTION = re.compile(r"\W*(?:\w+ ){0,3}(?:path|file ?name|directory|folder)s?\b", re.IGNORECASE)
_OUTPUT_DESCRIPTION = re.compile(
    r"\b(?:save[sd]?|output|writ(?:e|ten)|export(?:ed)?|destination|to create)\b", re.IGNORECASE
)

_WORDS_BY_SUFFIX: dict[str, str] = GUESSES["file_types"]
_SUFFIX_ALIASES: dict[str, str] = GUESSES["similar_file_types"]


def takes_path(slot: Slot) -> bool:
    if slot.words[-1] in _NON_PATH_WORDS:
        return False
    if slot.name_has("repo", "repository") and any(other.name == "owner" for other in slot.tool.root.members):
        return False
    if slot.name_has("path", *_FILE_WORDS, *_FOLDER_WORDS) or _PATH_DESCRIPTION.match(slot.description):
        return True
    context = word_set(slot.tool.name) | slot.description_words
    return slot.words[-1] in _SOURCE_OR_TARGET_WORDS and not context.isdisjoint(
        {"path", *_FILE_WORDS, *_FOLDER_WORDS[:3], "image"}
    )


def is_output(slot: Slot) -> bool:
    if slot.name_has(*_OUTPUT_WORDS) or _OUTPUT_DESCRIPTION.search(slot.description.partition(". ")[0]):
        return True
    creates = not word_set(slot.tool.name).isdisjoint({"create", "new", "make", "mkdir", "save", "export", "write"})
    return creates and not slot.name_has("source", "src", "input", "template", "repo", "root", "project", "cwd")


def path_values(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    suffixes = _rank_suffixes(slot, knowledge)
    files, folders = _rank_files(knowledge, suffixes, siblings), _rank_folders(slot, knowledge)
    new_folder = f"{knowledge.roots[0]}/{knowledge.fresh_name}"
    new_files = [new_folder + suffix for suffix in dict.fromkeys([*suffixes[:2], ".txt"])]
    if _takes_folder(slot):
        new_first = (is_output(slot) and not slot.tool.nouns.isdisjoint(_FOLDER_WORDS)) or slot.name_has("worktree")
        ranked = [new_folder, *folders] if new_first else [*folders[:2], new_folder, *files[:1], *folders[2:]]
    elif is_output(slot) and not _needs_existing_file(slot, files, suffixes):
        ranked = [new_files[0], *files[:1], *new_files[1:], folders[0], *files[1:]]
    else:
        ranked = [*files[:2], folders[0], new_files[0], *files[2:]]
    ranked = ranked[:8]
    relative = [relative_path(path, knowledge) for path in ranked[:2]]
    if knowledge.uses_api:  # An absolute path would break the URL that it is put into.
        return [SAMPLE_WORD, *ranked] if _takes_folder(slot) else [*relative, *ranked]
    if re.search(r"\brelative (?:path|to)\b", slot.description, re.IGNORECASE) and "bsolute" not in slot.description:
        return [*relative, *ranked]
    return [*ranked[:2], *relative, *ranked[2:]]


def existing_files(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    """Return existing files that the call does not name yet, to test whether the tool overwrites one."""
    named = strings_in(siblings)
    return [path for path in _rank_files(knowledge, _rank_suffixes(slot, knowledge), siblings) if path not in named]


def files_of_mentioned_types(text: str, knowledge: ServerKnowledge) -> list[str]:
    """Return the files whose extension the text names, as in "must be an image (.jpg, .png)"."""
    suffixes = [_canonical_suffix(f"file{suffix}") for suffix in re.findall(r"(?<![\w./])\.[A-Za-z]\w{1,5}\b", text)]
    return [path for path in _rank_files(knowledge, suffixes, {}) if _canonical_suffix(path) in suffixes]


def local_repositories(slot: Slot, knowledge: ServerKnowledge) -> list[str]:
    """Return the workspace's git repositories, for a slot that takes the address of one."""
    is_git = "git" in word_set(slot.tool.name) | slot.description_words and not knowledge.uses_api
    return [path.removesuffix("/.git") for path in knowledge.folders if is_git and path.endswith("/.git")]


def _takes_folder(slot: Slot) -> bool:
    if (slot.tool.selects_context and not slot.name_has(*_FILE_WORDS)) or slot.name_has("worktree"):
        return True
    if slot.name_has(*_FOLDER_WORDS, "project") or slot.name_has(*_FILE_WORDS):
        return not slot.name_has(*_FILE_WORDS)
    if _suffixes_in(slot.name):
        return False
    context = (
        slot.description_words if slot.description_words & {*_FOLDER_WORDS, *_FILE_WORDS} else word_set(slot.tool.name)
    )
    searches = not {"list", "search", "tree", "find", "ls", "grep"}.isdisjoint(split_words(slot.tool.name))
    return (not context.isdisjoint(_FOLDER_WORDS) and context.isdisjoint(_FILE_WORDS)) or (
        searches and slot.words == ("path",)
    )


def _needs_existing_file(slot: Slot, files: list[str], suffixes: list[str]) -> bool:
    """Tell whether a creating tool needs an existing file, as `create_chart` does and `create_document` does not."""
    if (
        slot.name_has(*_OUTPUT_WORDS)
        or slot.tool.stage is ToolStage.SAVE
        or _OUTPUT_DESCRIPTION.search(slot.description)
    ):
        return False
    file_nouns = {"file", "document", "workbook", "presentation", "database", "notebook"}
    return bool(files) and _canonical_suffix(files[0]) in suffixes[:1] and slot.tool.nouns.isdisjoint(file_nouns)


def mentioned_suffixes(slot: Slot) -> list[str]:
    """Return the extensions of the file types that the slot or its tool mentions, the slot's own first."""
    texts = [slot.name, slot.description, slot.tool.name]
    if "file" not in slot.tool.nouns:
        texts.append(slot.tool.description.strip().partition("\n")[0])
    return [suffix for text in texts for suffix in _suffixes_in(text)]


def _rank_suffixes(slot: Slot, knowledge: ServerKnowledge) -> list[str]:
    mentioned, dominant = mentioned_suffixes(slot), _dominant_suffix(knowledge.tools_text)
    ranked = (
        [*mentioned, *dominant] if slot.name_has(*_OUTPUT_WORDS) else [*_suffixes_in(slot.name), *dominant, *mentioned]
    )
    return list(dict.fromkeys(ranked))


def _suffixes_in(text: str) -> list[str]:
    return [suffix for suffix, names in _WORDS_BY_SUFFIX.items() if not word_set(text).isdisjoint(names.split())]


@lru_cache(maxsize=4)
def _dominant_suffix(context: str) -> list[str]:
    """Return the extension of the file type that the tools' descriptions mention every few sentences, if any."""
    all_words = split_words(context)
    mentions = {suffix: sum(map(all_words.count, names.split())) for suffix, names in _WORDS_BY_SUFFIX.items()}
    main = max(mentions, key=mentions.__getitem__)
    return [main] if mentions[main] * 60 > len(all_words) > 0 else []


def _rank_files(knowledge: ServerKnowledge, suffixes: list[str], siblings: Json) -> list[str]:
    named = strings_in(siblings)
    named_folders = tuple(f"{path}/" for path in named if path in knowledge.folders)
    used = {path: age for age, path in enumerate(knowledge.used_strings)}

    def rank(path: str) -> tuple[object, ...]:
        kind = suffixes.index(_canonical_suffix(path)) if _canonical_suffix(path) in suffixes else len(suffixes)
        elsewhere = not path.startswith(named_folders or f"{knowledge.roots[0]}/")
        is_text = _canonical_suffix(path) in (".txt", ".md")
        return (
            path in named,
            elsewhere,
            kind,
            used.get(path, len(used)),
            not is_text,
            path.count("/"),
            path,
        )

    usable = (path for path in knowledge.files if not path.startswith(tuple(knowledge.data_files)))
    return sorted((path for path in usable if not _is_hidden(path, knowledge)), key=rank)


def _rank_folders(slot: Slot, knowledge: ServerKnowledge) -> list[str]:
    repositories = [path.removesuffix("/.git") for path in knowledge.folders if path.endswith("/.git")]
    # The first root is the folder that the command names, if it names one. A server may refuse any other repository.
    repositories.sort(key=lambda path: not f"{path}/".startswith(f"{knowledge.roots[0]}/"))
    wants_repository = not {"repo", "repository", "git"}.isdisjoint(
        {*slot.words, *slot.description_words, *slot.tool.nouns}
    )
    others = sorted(path for path in knowledge.folders if not _is_hidden(path, knowledge))
    return list(dict.fromkeys([*(repositories if wants_repository else []), *knowledge.roots, *others]))


def _canonical_suffix(path: str) -> str:
    suffix = PurePosixPath(path).suffix.lower()
    return _SUFFIX_ALIASES.get(suffix, suffix)


def relative_path(path: str, knowledge: ServerKnowledge) -> str:
    root = next((root for root in knowledge.roots if f"{path}/".startswith(f"{root}/")), None)
    return path if root is None else path[len(root) + 1 :] or "."


def _is_hidden(path: str, knowledge: ServerKnowledge) -> bool:
    return any(part.startswith(".") or part == "node_modules" for part in relative_path(path, knowledge).split("/"))
