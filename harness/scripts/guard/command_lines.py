"""Reads which paths a shell command names, without running it.

Text that cannot be known beforehand, such as the output of ``$(...)``, is read as the wildcard *.
"""

import glob
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from gnncheck.scripts.guard.disposable import OUTPUT_STREAMS

#: Programs that change no file that they are given.
_HARMLESS = {
    *("cat", "head", "tail", "wc", "grep", "diff", "cmp", "md5sum", "sha1sum", "sha256sum"),
    *("ls", "du", "df", "stat", "file", "which", "dirname", "basename", "realpath", "readlink"),
    *("echo", "printf", "test", "[", "[[", "sleep", "cut", "tr", "ps", "free"),
    *("nvidia-smi", "lscpu", "uname", "ldd", "ldconfig", "objdump", "fc-list"),
}
_HARMLESS_GIT = {
    *("rev-parse", "rev-list", "describe", "status", "log", "show", "diff", "branch", "remote"),
    *("config", "version", "ls-files", "cat-file", "show-ref", "symbolic-ref"),
}
#: Given one of these arguments, the program changes files in its folder without naming them.
_SWEEPING = {
    "git": {"clean", "reset", "checkout", "restore", "switch", "stash", "pull", "merge", "rebase"},
    "make": {"clean", "distclean"},
    "find": {"-delete", "-exec", "-execdir"},
    "xargs": {"rm", "mv", "truncate"},
}
#: Programs that make files in their folder, under names that the command does not give.
_FETCHING = {
    "wget",
    "curl",
    "gdown",
    "git",
    "tar",
    "unzip",
    "gunzip",
    "gzip",
    "bunzip2",
    "xz",
    "7z",
}
#: Words that stand before the real program.
_PREFIXES = {
    *("env", "sudo", "nohup", "nice", "time", "timeout", "exec", "command", "export"),
    *("if", "then", "else", "elif", "while", "do", "!", "{"),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "source", "."}
_INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node|Rscript|julia")

_PUNCTUATION = "();<>|&\n"
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_OPTION_OR_NUMBER = re.compile(r"-.*|[\d.]+[smh]?")
_VARIABLE = re.compile(r"\$\{(\w+)[^}]*\}|\$(\w+|[@*])")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_ALTERNATIVES = re.compile(r"\{[^{}\s]*(,|\.\.)[^{}\s]*\}")
_QUOTED = re.compile(r"""['"]([^'"]+)['"]""")
#: Lines of comment, continuations of a line, and redirections such as 2>&1.
_NOISE = re.compile(r"^[ \t]*#.*|\\\n|\d?>&[\d-]", re.MULTILINE)


class CommandReader:
    """Collects the paths of one command, following ``cd`` and variables as a shell would.

    Attributes:
        named: the paths that the command could change. They need not exist.
        workplaces: the folders in which the command downloads or unpacks.
        created: the paths that it makes if they are missing, and otherwise does not harm.
    """

    def __init__(self, folder: str, environment: Mapping[str, str]) -> None:
        self.named: list[str] = []
        self.workplaces: list[str] = []
        self.created: list[str] = []
        self._variables = dict(environment)
        #: The folders that the shell may now be in. There are several if that is not certain.
        self._folders = [folder]
        #: Every folder that the shell may have been in so far.
        self._visited = [folder]
        #: The shell scripts read so far. Each is read once, since one may run itself.
        self._shell_files: set[str] = set()

    def read_line(self, line: str) -> None:
        """Read text that is given to a shell."""
        line = _NOISE.sub(" ", line)
        while inner := _SUBSTITUTION.search(line):
            self.read_line(inner[1] or inner[2] or "")
            line = line.replace(inner[0], "*")
        words: list[str] = []  # The program and arguments read since the last ; | or &.
        operator = ""  # The latest operator. After > or <, the next word is a file.
        for token in _tokens(line):
            is_operator = bool(token) and not token.strip(_PUNCTUATION)
            if is_operator:
                operator = token
                if not _is_redirection(operator):
                    self.read_words(words)
                    words = []
                if ")" in operator:  # A subshell has ended, which undoes any cd inside it.
                    self._folders = list(self._visited)
            elif _is_redirection(operator):
                self._redirect(operator, self._expanded(token))
                operator = ""
            else:
                words.append(self._expanded(token))
        self.read_words(words)

    def read_words(self, words: Sequence[str]) -> None:
        """Read one program and its arguments."""
        words = self._consume_prefixes(words)
        if not words:
            return
        program = os.path.basename(words[0]).removesuffix(".exe")
        arguments = list(words[1:])
        if program in ("cd", "pushd", "popd"):
            self._change_folder(arguments)
        elif _SWEEPING.get(program, set()).intersection(arguments):
            self._name_all([*arguments, os.curdir])
        elif program in ("mkdir", "touch") or (program == "tee" and "-a" in arguments):
            self.created += [path for word in arguments for path in self._paths(word)]
        elif not _is_harmless(program, arguments):
            if program in _FETCHING:
                self.workplaces += self._folders
            self._read_program(words[0], program, arguments)

    def _read_program(self, path: str, program: str, arguments: list[str]) -> None:
        """Read a program that may change any path among its arguments, or in the code it runs."""
        operands = [word for word in arguments if not word.startswith("-")]
        is_interpreter = program in _SHELLS or _INTERPRETER.fullmatch(program)
        if is_interpreter and operands:
            source = operands[0]  # It is run, and not changed.
            arguments.remove(source)
            is_file = any(os.path.isfile(each) for each in self._paths(source))
            if program in _SHELLS and is_file:
                self._read_shell_file(source)
            elif program in _SHELLS:
                self.read_line(source)
            else:  # As in python -c "...": any string in the code may be a path.
                self._name_all(_QUOTED.findall(source))
        elif program.endswith(".sh"):
            self._read_shell_file(path)
        self._name_all(arguments)

    def _read_shell_file(self, word: str) -> None:
        for path in self._paths(word):
            if os.path.isfile(path) and path not in self._shell_files:
                self._shell_files.add(path)
                self.read_line(Path(path).read_text(errors="replace"))
                # The file's own cd lasts if the file was sourced, and otherwise does not.
                self._folders = list(self._visited)

    def _consume_prefixes(self, words: Sequence[str]) -> Sequence[str]:
        """The words from the real program on, as ``rm a`` for ``sudo X=1 rm a``.

        Variables that are set among the dropped words are remembered.
        """
        for place, word in enumerate(words):
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._variables[assignment[1]] = assignment[2]
            elif os.path.basename(word) not in _PREFIXES and not _is_prefix_option(place, word):
                return words[place:]
        return []

    def _change_folder(self, arguments: list[str]) -> None:
        goes_back = arguments in ([], ["-"])
        if goes_back:  # The order of visits is not tracked, so it may be in any earlier folder.
            self._folders = list(self._visited)
            return
        targets = self._paths(arguments[-1])
        self._visited += targets
        if all(os.path.isdir(each) or each in self.created for each in targets):
            self._folders = targets
        else:  # If cd fails, the shell may go on where it was.
            self._folders = list(dict.fromkeys([*self._folders, *targets]))

    def _redirect(self, operator: str, target: str) -> None:
        if ">>" in operator:
            self.created += self._paths(target)
        elif ">" in operator and target not in OUTPUT_STREAMS:
            self.named += self._paths(target)

    def _name_all(self, words: Sequence[str]) -> None:
        """Add to ``named`` each word, and each piece of a word that could be a path."""
        for word in words:
            spellings = [word, *re.split("[=,]", word)]  # As in --out=a,b
            if re.match(r"-\w[^=]", word):  # As in -oPATH
                spellings.append(word[2:])
            for spelling in dict.fromkeys(spellings):
                self.named += self._paths(spelling)

    def _paths(self, word: str) -> list[str]:
        """The paths that match the word as a glob, or else the word itself, in each folder."""
        if not word:
            return []
        word = os.path.expanduser(word)
        pattern = _ALTERNATIVES.sub("*", word)
        paths = []
        for folder in self._folders:
            matches = glob.glob(pattern, root_dir=folder)
            paths += [os.path.join(folder, each) for each in matches or [word]]
        return paths

    def _expanded(self, word: str) -> str:
        """The word with each variable replaced by its value, or by * if that is unknown."""
        return _VARIABLE.sub(lambda found: self._variables.get(found[1] or found[2], "*"), word)


def _tokens(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    if os.name == "nt":
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:  # A lone quote, as in a comment at the end of a line.
        return _tokens(re.sub(r"""['"\\]""", "", line))


def _is_redirection(operator: str) -> bool:
    return "<" in operator or ">" in operator


def _is_prefix_option(place: int, word: str) -> bool:
    """Whether the word is an argument of a prefix, as the 5 in ``timeout 5 python run.py``."""
    return place > 0 and _OPTION_OR_NUMBER.fullmatch(word) is not None


def _is_harmless(program: str, arguments: Sequence[str]) -> bool:
    if program == "git":
        writes_output = any(word.startswith("--output") for word in arguments)
        return _git_command(arguments) in _HARMLESS_GIT and not writes_output
    return program in _HARMLESS or program == "find"  # _SWEEPING has caught a find that deletes.


def _git_command(arguments: Sequence[str]) -> str:
    """Git's subcommand, as "status" for ``git -C repo status``."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if not word.startswith("-") and before not in ("-C", "-c", "--git-dir", "--work-tree"):
            return word
    return ""
