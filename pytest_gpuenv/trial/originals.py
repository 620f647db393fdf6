"""Sets earlier files aside before a trial changes them, and puts them back afterwards.

A file is set aside as a hard link where that can be, which costs no time and no space.
"""

import contextlib
import enum
import errno
import filecmp
import os
import shutil
import stat
import tempfile
import time
from pathlib import Path
from typing import Dict, List, Optional, Set, Tuple

FOLDER = ".gpuenv-trials"  # hidden, so that a script's search for checkpoints passes it by


class Change(enum.Enum):
    CREATE = enum.auto()  # a name that must not exist yet
    WRITE = enum.auto()
    TRUNCATE = enum.auto()  # a write that first discards the content
    REMOVE = enum.auto()  # also by renaming it, or something else over it


class Originals:
    """All paths are absolute, and have no link but perhaps their last part."""

    def __init__(self, working_folder: Path) -> None:
        #: Holds `earlier/` during the trial, and `written/` after it. It is made when it is needed.
        self.store: Optional[Path] = None
        self.put_back: List[Path] = []
        self.moved: List[Path] = []
        self._working_folder = working_folder
        self._files: Dict[Path, Path] = {}  # each with the place where its original is
        self._folders: Dict[Path, int] = {}  # that were removed or renamed, with their modes
        self._linked: Set[Tuple[int, int]] = set()  # the devices and inodes of those originals
        self._new: Set[Path] = set()

    def before_change(self, change: Change, path: Path) -> None:
        """Raises OSError if an earlier file would be lost."""
        if not os.path.lexists(str(path)):
            if not self._is_known(path):
                self._new.add(path)
        elif change is not Change.CREATE and self._endangers_store(path):
            raise OSError(errno.EPERM, "the earlier files are kept there")
        elif change is Change.REMOVE:
            self._set_tree_aside(path)
        elif change is not Change.CREATE and path.is_file() and os.access(str(path), os.W_OK):
            # An empty file may be a lock, which works only while all its users have the same inode.
            self.set_aside(path, may_link=path.stat().st_size > 0)
            if _identity(path) in self._linked:
                self._replace_with_twin(path, empty=change is Change.TRUNCATE)

    def set_aside(self, path: Path, may_link: bool) -> None:
        if self._is_known(path):
            return
        original = self._place("earlier", path)
        if may_link and _link(path, original):
            self._linked.add(_identity(path))
        else:
            _copy(path, original)
        self._files[path] = original

    def restore(self, with_new_files: bool) -> None:
        """Put every original back, and move what took its place into the store."""
        for folder, mode in sorted(self._folders.items()):
            if folder.is_symlink() or not folder.is_dir():
                self._move_into_store(folder)
                folder.mkdir(mode, parents=True)
                self.put_back.append(folder)
        for path, original in sorted(self._files.items()):
            self._restore_file(path, original)
            del self._files[path]
        if with_new_files:
            self._move_new_neighbours()
        self.discard()

    def discard(self) -> None:
        """Let the changes stand."""
        self._files, self._folders, self._linked = {}, {}, set()
        if self.store:
            shutil.rmtree(str(self.store / "earlier"), ignore_errors=True)
        if self.store and not self.moved:
            shutil.rmtree(str(self.store), ignore_errors=True)
            with contextlib.suppress(OSError):
                if os.listdir(str(self.store.parent)) == [".gitignore"]:
                    shutil.rmtree(str(self.store.parent))
            self.store = None

    def _endangers_store(self, path: Path) -> bool:
        store = self.store or self._working_folder / FOLDER
        return path in (store, *store.parents) or store in path.parents

    def _is_known(self, path: Path) -> bool:
        is_new = not self._new.isdisjoint([path, *path.parents])
        return is_new or path in self._files or path in self._folders

    def _set_tree_aside(self, path: Path) -> None:
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            self.set_aside(path, may_link=True)
        elif stat.S_ISDIR(mode) and not self._is_known(path):
            for entry in path.iterdir():
                self._set_tree_aside(entry)
            self._folders[path] = stat.S_IMODE(mode)

    def _replace_with_twin(self, path: Path, empty: bool) -> None:
        """Give the trial a file of its own under this name, so that it never writes to the link."""
        twin = self._made_store() / "twin"
        if empty:
            twin.touch()
            shutil.copymode(str(path), str(twin))
        else:
            _copy(path, twin)
        try:
            twin.replace(path)
        except OSError:  # Its folder is read-only, so the original must be the copy.
            twin.unlink()
            original = self._files.get(path)
            if original is None:
                raise
            _copy(path, twin)
            twin.replace(original)
            self._linked.discard(_identity(path))

    def _restore_file(self, path: Path, original: Path) -> None:
        exists, is_link = os.path.lexists(str(path)), _identity(original) in self._linked
        if exists and _identity(path) == _identity(original):
            return
        is_same = exists and _has_same_content(path, original)
        if exists and not is_link and path.is_file() and not path.is_symlink():
            if not is_same:  # in place, since it may be mounted there or have other names
                _copy(path, self._free_place(path))
                shutil.copy2(str(original), str(path))
        else:
            if is_same:
                path.unlink()
            self._move_into_store(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(str(original), str(path))
        if not is_same:
            self.put_back.append(path)

    def _move_new_neighbours(self) -> None:
        """A checkpoint may be a folder, which a new file would change as much as a missing one."""
        shared = {self._working_folder, Path.home(), Path(tempfile.gettempdir()).resolve()}
        changed = {path.parent for path in self.put_back} | self._folders.keys()
        for path in sorted(self._new):
            if path.parent in changed - shared:
                self._move_into_store(path)

    def _move_into_store(self, path: Path) -> None:
        if os.path.lexists(str(path)):
            shutil.move(str(path), str(self._free_place(path)))

    def _free_place(self, path: Path) -> Path:
        """For the trial's version of a file. A process that went on may have written a second."""
        self.moved.append(path)
        place = self._place("written", path)
        while os.path.lexists(str(place)):
            place = place.with_name(f"{place.name}~")
        return place

    def _place(self, part: str, path: Path) -> Path:
        is_inside = self._working_folder in path.parents
        name = (
            path.relative_to(self._working_folder) if is_inside else Path("ROOT", *path.parts[1:])
        )
        place = self._made_store() / part / name
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _made_store(self) -> Path:
        if self.store is None:
            writable = os.access(str(self._working_folder), os.W_OK)
            parent = self._working_folder / FOLDER if writable else Path(tempfile.gettempdir())
            if writable:
                parent.mkdir(exist_ok=True)
                (parent / ".gitignore").write_text("*\n", "ascii")
            self.store = Path(tempfile.mkdtemp("", time.strftime("%Y%m%d-%H%M%S-"), str(parent)))
        return self.store


def _identity(path: Path) -> Tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino


def _link(path: Path, place: Path) -> bool:
    try:
        os.link(str(path), str(place), follow_symlinks=False)
    except (OSError, NotImplementedError):  # another file system, or one without links
        return False
    return True


def _copy(path: Path, place: Path) -> None:
    if path.lstat().st_size > shutil.disk_usage(str(place.parent)).free:
        raise OSError(errno.ENOSPC, f"{place.parent} has no room for a copy")
    shutil.copy2(str(path), str(place), follow_symlinks=False)


def _has_same_content(path: Path, original: Path) -> bool:
    if path.is_symlink() or original.is_symlink():
        both = path.is_symlink() and original.is_symlink()
        return both and os.readlink(str(path)) == os.readlink(str(original))
    return filecmp.cmp(str(path), str(original), shallow=False)
