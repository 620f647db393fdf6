"""Sets earlier files aside before a trial changes them, and puts them back afterwards.

A file is set aside as a hard link where that can be, which costs no time and no space. The trial
then gets a twin of it to write to.
"""

import contextlib
import enum
import filecmp
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Set, Tuple

from .store import EARLIER, WRITTEN, Store, copy

Inode = Tuple[int, int]  # with its device


class Change(enum.Enum):
    CREATE = enum.auto()  # a name that must not exist yet
    WRITE = enum.auto()
    TRUNCATE = enum.auto()  # a write that first discards the content
    REMOVE = enum.auto()  # a file or an empty folder; also a new link to a file
    RENAME = enum.auto()  # for both the old name and the new one


class _Original(NamedTuple):
    place: Path
    inode: Inode  # that its path had


class Originals:
    """All paths are absolute, and have no link but perhaps their last part."""

    def __init__(self, working_folder: Path) -> None:
        self.store = Store(working_folder)
        self.put_back: List[Path] = []
        self.failures: List[str] = []  # to put a file back
        self._shared_folders = {working_folder, Path.home(), Path(tempfile.gettempdir()).resolve()}
        self._files: Dict[Path, _Original] = {}
        self._folders: Dict[Path, os.stat_result] = {}  # that were removed or renamed as a whole
        self._emptied: Dict[Path, os.stat_result] = {}  # as they were before a file left them
        self._linked: Set[Inode] = set()  # Nothing may write to these, under any name.
        self._new: Set[Path] = set()

    @property
    def new_paths(self) -> List[Path]:
        return sorted(path for path in self._new if os.path.lexists(str(path)))

    # During the trial

    def before_change(self, change: Change, path: Path) -> None:
        """Raises OSError if an earlier file would be lost."""
        if not os.path.lexists(str(path)):
            if not self._is_known(path):
                self._new.add(path)
        elif change in (Change.WRITE, Change.TRUNCATE):
            if path.is_file() and os.access(str(path), os.W_OK):
                self._before_write(path, truncates=change is Change.TRUNCATE)
        elif change is Change.RENAME or (change is Change.REMOVE and not _has_entries(path)):
            self._set_tree_aside(path)

    def set_aside(self, path: Path, may_link: bool) -> None:
        self.store.refuse_change_to_itself(path)
        if self._is_known(path):
            return
        held = self.store.held_by_another_trial(path)
        if held:  # That one puts it back, and what is here may be its version.
            self._linked.add(_inode(held))
            return
        place = self.store.place_for(EARLIER, path)
        if may_link and _link(path, place):
            self._linked.add(_inode(path))
        else:
            copy(path, place)
        self._files[path] = _Original(place, _inode(path))

    def _is_known(self, path: Path) -> bool:
        """Whether it is the trial's own, or has been set aside."""
        within = (each in self._new or each in self._folders for each in (path, *path.parents))
        return path in self._files or any(within)

    def _before_write(self, path: Path, truncates: bool) -> None:
        # An empty file may be a lock, which works only while all its users have the same inode.
        may_link = path.stat().st_size > 0 and os.access(str(path.parent), os.W_OK)
        self.set_aside(path, may_link)
        if _inode(path) in self._linked:
            twin = self.store.place_for("twins", path)
            if truncates:
                twin.touch()
                shutil.copymode(str(path), str(twin))
            else:
                copy(path, twin)
            twin.replace(path)

    def _set_tree_aside(self, path: Path) -> None:
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self._emptied.setdefault(path.parent, path.parent.stat())
            self.set_aside(path, may_link=True)
            return
        self.store.refuse_change_to_itself(path)
        if stat.S_ISDIR(status.st_mode) and not self._is_known(path):
            for entry in path.iterdir():
                self._set_tree_aside(entry)
            self._folders[path] = self._emptied.get(path, status)

    # After it

    def restore(self, with_new_neighbours: bool) -> None:
        """Put every original back, and move what took its place into the store."""
        for folder in sorted(self._folders):
            with self._noting_failure(folder):
                self._restore_folder(folder)
        for path, original in sorted(self._files.items()):
            with self._noting_failure(path):
                self._restore_file(path, original)
        for path in self._strays(with_new_neighbours):
            with self._noting_failure(path):
                self._move_into_store(path)
        for folder, status in sorted(self._folders.items(), reverse=True):
            _restore_status(folder, status)
        self.let_changes_stand()

    def let_changes_stand(self) -> None:
        self._files, self._folders, self._linked = {}, {}, set()
        if not self.failures:
            self.store.drop_originals()

    @contextlib.contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failures.append(f"{path}: {error.strerror or error}")

    def _restore_folder(self, folder: Path) -> None:
        """Leave in it only the names that it had."""
        if folder.is_symlink() or not folder.is_dir():
            self._move_into_store(folder)
            folder.mkdir(parents=True)
            self.put_back.append(folder)
        for entry in sorted(folder.iterdir()):
            if entry not in self._files and entry not in self._folders:
                self._move_into_store(entry)
                self.put_back.append(folder)

    def _restore_file(self, path: Path, original: _Original) -> None:
        exists = os.path.lexists(str(path))
        is_same = exists and _has_same_content(path, original.place)
        if not (exists and _inode(path) == original.inode and _kind(path) == _kind(original.place)):
            if is_same:
                path.unlink()
            self._move_into_store(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            _move(original.place, path)
        elif not is_same:  # It was written in place, and may be mounted there or have other names.
            copy(path, self.store.place_for(WRITTEN, path))
            if path.is_symlink():
                path.unlink()
            copy(original.place, path)
        if not is_same:
            self.put_back.append(path)

    def _strays(self, with_new_neighbours: bool) -> List[Path]:
        """The new paths that cannot stay.

        A checkpoint may be a folder, which a new file changes as much as a missing one. And a later
        write to a new name of an original, such as model.pt.bak, would change that original.
        """
        changed = {path.parent for path in self.put_back} - self._shared_folders
        new = self.new_paths
        neighbours = [path for path in new if with_new_neighbours and path.parent in changed]
        inside = (each for path in new if self._linked for each in _files_in(path))
        return [*neighbours, *(path for path in inside if _inode(path) in self._linked)]

    def _move_into_store(self, path: Path) -> None:
        if os.path.lexists(str(path)):
            _move(path, self.store.place_for(WRITTEN, path))


def _inode(path: Path) -> Inode:
    status = path.lstat()
    return status.st_dev, status.st_ino


def _kind(path: Path) -> int:
    return stat.S_IFMT(path.lstat().st_mode)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_kind(path))


def _has_entries(path: Path) -> bool:
    return _is_folder(path) and any(path.iterdir())


def _files_in(path: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # A process that goes on may have removed it.
        if _is_folder(path):
            for entry in path.iterdir():
                yield from _files_in(entry)
        else:
            yield path


def _link(path: Path, place: Path) -> bool:
    try:
        os.link(str(path), str(place), follow_symlinks=False)
    except (OSError, NotImplementedError):  # another file system, or one without links
        return False
    return True


def _move(path: Path, place: Path) -> None:
    shutil.move(str(path), str(place), copy_function=lambda old, new: copy(Path(old), Path(new)))


def _has_same_content(path: Path, original: Path) -> bool:
    if path.is_symlink() or original.is_symlink():
        both = path.is_symlink() and original.is_symlink()
        return both and os.readlink(str(path)) == os.readlink(str(original))
    filecmp.clear_cache()
    return filecmp.cmp(str(path), str(original))


def _restore_status(folder: Path, status: os.stat_result) -> None:
    """As far as we may."""
    with contextlib.suppress(OSError):
        os.chown(str(folder), status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        folder.chmod(stat.S_IMODE(status.st_mode))
        os.utime(str(folder), ns=(status.st_atime_ns, status.st_mtime_ns))
