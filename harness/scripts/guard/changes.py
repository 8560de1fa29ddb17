"""Judges each change to a file before it is made, from Python's audit events.

A path is *protected* if the script did not make it in this run. The ``Ledger`` records what the
script did make.

A path can be resolved in two ways. ``content_path`` follows all links, to the file that a write
reaches. ``entry_path`` stops at a final link, which is what a removal or a rename affects.
"""

import mmap
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gnncheck.scripts.guard.command_lines import CommandReader
from gnncheck.scripts.guard.disposable import OUTPUT_STREAMS, is_disposable, is_empty_lock
from gnncheck.scripts.guard.launches import Launch, Launches
from gnncheck.scripts.guard.ledger import Ledger, identity, tree
from gnncheck.scripts.guard.opening import WRITING, install_missing_events
from gnncheck.scripts.guard.paths import AnyPath, content_path, entry_path, is_inside
from gnncheck.scripts.guard.writers import WriterHooks


class Danger(NamedTuple):
    """A change to a protected path that is about to happen. ``action`` is, say, "overwrite"."""

    action: str
    path: str


class Changes:
    """Records what the script makes, and calls ``on_danger`` before it harms anything else.

    The change goes ahead if ``on_danger`` returns. ``scratch`` is the ledger's folder.
    """

    def __init__(self, scratch: str, on_danger: Callable[[Danger], None]) -> None:
        self._scratch, self._on_danger = scratch, on_danger
        self._ledger = Ledger(scratch)
        self._launches = Launches()
        #: The path of each protected file that has been opened for appending, by device and inode.
        self._appended: dict[str, str] = {}
        #: The handler of each audit event, by the event's name. It takes the event's arguments.
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.truncate": self._truncate,
            "mmap.__new__": self._map,
            "_winapi.CopyFile2": lambda source, target, flags: self._write(target),
            "os.remove": self._remove,
            "shutil.rmtree": self._remove,
            "os.rmdir": self._remove_folder,
            "os.rename": self._rename,
            "os.mkdir": lambda path, mode, dir_fd: self._create(entry_path(path, dir_fd)),
            "os.symlink": lambda source, path, dir_fd: self._create(entry_path(path, dir_fd)),
            "os.link": self._link,
            "tempfile.mkdtemp": self._create_private_folder,
            "os.system": self._launch,
            "os.exec": lambda program, words, env: self._launch(words, env=env),
            "os.posix_spawn": lambda program, words, env: self._launch(words, env=env),
            "os.spawn": lambda mode, program, words, env: self._launch(words, env=env),
            "subprocess.Popen": lambda program, words, cwd, env: self._launch(words, cwd, env),
        }

    def install(self) -> None:
        """Watch every thread of this process, and of its forks. This cannot be undone."""
        install_missing_events()
        WriterHooks(self._write).install()
        self._launches.install()
        handlers = self._handlers

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(audit)

    def _report_danger(self, action: str, path: str) -> None:
        """Call ``on_danger``, unless losing the path does no harm, as with cached bytecode."""
        if not is_disposable(path):
            self._on_danger(Danger(action, path))

    def _is_protected_file(self, path: str) -> bool:
        """Only a regular file counts, since writing to a device or a pipe loses nothing."""
        return os.path.isfile(path) and not self._ledger.owns_content(path)

    def _create(self, path: str) -> None:
        """Record the path as the script's own, if nothing is there yet."""
        if not os.path.lexists(path):
            self._ledger.add(path)

    def _create_private_folder(self, given: AnyPath) -> None:
        path = entry_path(given)
        if not os.path.lexists(path):
            self._ledger.add_private_folder(path)

    def _open(self, given: AnyPath | int, mode: str | None, flags: int) -> None:
        """Judge an ``open`` by its flags: it may create a file, overwrite it, or append to it."""
        if isinstance(given, int) or not flags & WRITING:
            return
        if is_inside(os.fsdecode(given), self._scratch):  # The ledger's own writes.
            return
        path = content_path(given)
        truncates = flags & os.O_TRUNC
        writes_in_place = flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND
        fails_if_there = flags & os.O_CREAT and flags & os.O_EXCL
        if not os.path.exists(path):
            if flags & os.O_CREAT:
                self._create(path)
        elif (truncates or writes_in_place) and not fails_if_there:
            self._write(given)
        elif self._is_protected_file(path):
            # Appending loses nothing, but the open file may later be truncated or mapped.
            self._appended[identity(os.stat(path))] = path

    def _write(self, given: AnyPath) -> None:
        if os.fsdecode(given) in OUTPUT_STREAMS:
            return
        path = content_path(given)
        self._create(path)
        # Locking opens a file for writing, and an empty one has nothing to lose.
        if self._is_protected_file(path) and not is_empty_lock(path):
            self._report_danger("overwrite", path)

    def _truncate(self, file: AnyPath | int, size: int | None) -> None:
        if isinstance(file, int):
            self._write_to_descriptor(file)
        else:
            self._write(file)

    def _map(self, descriptor: int, length: int, access: int, offset: int) -> None:
        is_backed_by_file = descriptor != -1
        if is_backed_by_file and access not in (mmap.ACCESS_READ, mmap.ACCESS_COPY):
            self._write_to_descriptor(descriptor)

    def _write_to_descriptor(self, descriptor: int) -> None:
        """Judge a write through an open file.

        Only files that were opened for appending matter here. Opening a protected file for any
        other kind of writing was reported as a danger at that time.
        """
        if path := self._appended.get(identity(os.fstat(descriptor))):
            self._write(path)

    def _remove(self, given: AnyPath, dir_fd: int | None = None) -> None:
        if protected := self._ledger.first_protected(entry_path(given, dir_fd)):
            self._report_danger("remove", protected)

    def _remove_folder(self, given: AnyPath, dir_fd: int) -> None:
        """Judge an ``rmdir``, unless it is bound to fail because the folder is not empty.

        ``os.removedirs`` tries to remove each parent folder, and relies on that failure to stop.
        """
        path = entry_path(given, dir_fd)
        if os.path.isdir(path) and not os.listdir(path):
            self._remove(path)

    def _rename(self, old: AnyPath, new: AnyPath, old_dir_fd: int, new_dir_fd: int) -> None:
        source, target = entry_path(old, old_dir_fd), entry_path(new, new_dir_fd)
        if not os.path.lexists(source):
            return
        if protected := self._ledger.first_protected(source):
            self._report_danger("rename", protected)
        if protected := self._ledger.first_protected(target):
            self._report_danger("overwrite", protected)
        for path in tree(source):
            self._ledger.add(target + path.removeprefix(source))

    def _link(self, old: AnyPath, new: AnyPath, old_dir_fd: int, new_dir_fd: int) -> None:
        source = content_path(entry_path(old, old_dir_fd))
        if self._is_protected_file(source):  # The new name is the script's, but not the content.
            self._ledger.add_link_to(source)
        self._create(entry_path(new, new_dir_fd))

    def _launch(
        self,
        command: str | bytes | Sequence[AnyPath],
        cwd: AnyPath | None = None,
        env: Mapping[Any, Any] | None = None,
    ) -> None:
        """Judge a program that is about to start, by the paths that its command names."""
        variables = {os.fsdecode(k): os.fsdecode(v) for k, v in (env or os.environ).items()}
        reader = CommandReader(content_path(cwd or os.curdir), variables)
        if isinstance(command, str | bytes):
            text = os.fsdecode(command)
            reader.read_line(text)
        else:
            words = [os.fsdecode(word) for word in command]
            text = shlex.join(words)
            reader.read_words(words)
        for named in reader.named:
            if protected := self._protected_through(named):
                self._report_danger(f"run `{text}`, which could change", protected)
        # Once the program has ended, this records what it made in the ledger.
        self._launches.latest = Launch(reader, self._ledger)

    def _protected_through(self, named: str) -> str | None:
        """The first protected path that a program could harm if it is given ``named``, or None.

        The program may remove anything under ``named``, or write through any link there.
        """
        for path in tree(entry_path(named)):
            content = content_path(path)
            is_device = os.path.exists(content) and not _is_file_or_folder(content)
            if is_device:
                continue
            if not self._ledger.is_own(path):
                return path
            if os.path.exists(content) and not self._ledger.owns_content(content):
                return content
        return None


def _is_file_or_folder(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)
