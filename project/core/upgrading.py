"""`upgrade`: a three-way merge of the project as it was generated, as it is now, and as it would be generated today.

The first and the last become two throwaway commits, and git cherry-picks the step between them. The project's history
gains one ordinary commit, which may be rebased or squashed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from .errors import InputError, RunError
from .runs.git import GitError, git
from .template import BASE, RECORD, unpack_base


@dataclass
class Merge:
    version: str
    changed: list[str]  # by the template
    conflicts: list[str] = field(default_factory=list)
    left_deleted: list[str] = field(default_factory=list)


class Repository:
    """The git repository of a project, which may be a subfolder of it."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self.env: dict[str, str] = {}
        try:
            self.git("cat-file", "-e", f"HEAD:./{BASE}")
        except GitError as error:
            advice = "there, run `git init && git add --all && git commit -m Start`, or commit it to its repository"
            raise InputError(f"git does the merge, but {project} is not committed; {advice}\n({error})") from error
        try:
            self.git("var", "GIT_COMMITTER_IDENT")
        except GitError:  # git has not been told who the user is, as on a cluster
            unknown = {"NAME": "upgrade", "EMAIL": "upgrade@localhost"}
            self.env = {f"GIT_{who}_{key}": unknown[key] for who in ("AUTHOR", "COMMITTER") for key in unknown}

    def git(self, *words: str | Path, **env: str) -> str:
        return git(*words, cwd=self.project, timeout=None, env=self.env | env)

    def paths(self, command: str, *words: str) -> list[str]:
        return self.git(command, "-z", *words).split("\0")[:-1]

    def uncommitted(self) -> list[str]:
        """Anything in the project; and what is staged beside it, as that would go into the upgrade's commit."""
        untracked = self.paths("ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
        edited = self.paths("diff", "--name-only", "--relative")
        return [*dict.fromkeys(edited + self.paths("diff", "--name-only", "--cached") + untracked)]

    def commit_of(self, files: Path, parent: str, message: str) -> str:
        """A commit on no branch, in which these files stand in the project's place. It moves them."""
        with tempfile.TemporaryDirectory() as scratch:
            tree, index = Path(scratch, "tree"), str(Path(scratch, "index"))
            prefix = self.git("rev-parse", "--show-prefix")
            (tree / prefix).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(files, tree / prefix)
            self.git("read-tree", "HEAD", GIT_INDEX_FILE=index)
            env = {"GIT_INDEX_FILE": index, "GIT_DIR": self.git("rev-parse", "--absolute-git-dir")}
            self.git("-C", tree / prefix, "add", "--all", "--force", ".", GIT_WORK_TREE=str(tree), **env)
            return self.git("commit-tree", "-p", parent, "-m", message, self.git("write-tree", GIT_INDEX_FILE=index))

    def pick(self, commit: str, merge: Merge) -> None:
        try:
            # Git would put the template's new files into a folder to which the user has moved their neighbours.
            self.git("-c", "merge.directoryRenames=false", "cherry-pick", "--no-commit", commit)
        except GitError:
            if not self.paths("ls-files", "--unmerged"):
                raise
        stages: dict[str, set[str]] = {}  # 1 is the base, 2 the user's and 3 the template's
        for line in self.paths("ls-files", "--unmerged"):
            entry, _, path = line.partition("\t")
            stages.setdefault(path, set()).add(entry[-1])
        merge.left_deleted = [path for path in stages if stages[path] == {"1", "3"}]
        merge.conflicts = [path for path in stages if path not in merge.left_deleted]
        if merge.left_deleted:
            self.git("rm", "--force", "--", *merge.left_deleted)
        # Marked as a merge with itself, this can be ended with `git merge --abort`, and its commit has one parent.
        (self.project / self.git("rev-parse", "--git-path", "MERGE_HEAD")).write_text(self.git("rev-parse", "HEAD"))
        if not merge.conflicts:
            try:
                self.git("commit", "--reuse-message", commit)
            except GitError as error:  # as when a hook objects
                advice = "finish with `git commit`, or undo it with `git merge --abort`"
                raise RunError(f"the upgrade is merged, but git did not commit it; {advice}\n{error}") from error


def scaffold_in(checkout: Path) -> Path | None:
    return next(checkout.glob("*/scaffold/__main__.py"), None)


def generate(source: str, record: Path, target: Path) -> None:
    """Have the template write the project anew. It is the newer side, so all choice of files is left to it."""
    checkout = Path(os.path.expanduser(source)).absolute()
    if not scaffold_in(checkout):
        url, checkout = checkout if checkout.exists() else source.removeprefix("git+"), target.with_name("template")
        try:
            git("clone", "--quiet", "--depth=1", "--", url, checkout, cwd=Path(), timeout=None)
        except GitError as error:
            raise InputError(f"{source} is neither a checkout of the template nor its git URL\n({error})") from error
    if not (entry := scaffold_in(checkout)):
        raise InputError(f"{source} is not the template, or is a release from before `upgrade`; give a newer checkout")
    words = [sys.executable, "-B", "-m", f"{entry.parents[1].name}.scaffold", str(record), str(target)]
    status = subprocess.run(words, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}).returncode
    if status:
        raise (InputError if status == 2 else RunError)("nothing was upgraded, for the reason above")


def upgrade(package: Path, source: str) -> Merge:
    if not (package / RECORD).is_file():
        raise InputError(f"{package.parent} was not written by `new`; in a clone of the template, use `git pull`")
    repository = Repository(package.parent)
    if work := repository.uncommitted():
        listed = ", ".join(work[:5]) + ", ..." * (len(work) > 5)
        raise InputError(f"there is uncommitted work in {listed}; commit it, or `git stash --include-untracked` it")
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "old"), Path(scratch, "new")
        try:
            record = Path(json.loads((package / RECORD).read_bytes())["name"], RECORD)
            unpack_base(package.with_name(BASE), old)
        except (ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{RECORD} or {BASE} is damaged ({error}); restore it from git's history") from error
        shutil.copy(package / RECORD, old / record)
        shutil.copy(package.with_name(BASE), old)
        generate(source, old / record, new)
        version = json.loads((new / record).read_bytes())["version"]
        try:
            before = repository.commit_of(old, "HEAD", "The project as it was generated")
            after = repository.commit_of(new, before, f"Upgrade to template {version}")
            changed = repository.paths("diff", "--name-only", "--relative", before, after)
            merge = Merge(version, [path for path in changed if path not in (BASE, record.as_posix())])
            if merge.changed:
                repository.pick(after, merge)
        except GitError as error:
            raise RunError(f"git could not merge: {error}") from error
    return merge
