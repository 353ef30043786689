"""Builds the asset's folder for Lambda's platform, whatever this machine's is."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from uv import find_uv_bin

import pgdrain
from pgdrain.config import Config
from pgdrain.errors import BadConfig
from pgdrain_cdk.bundle.pins import installed_versions, is_pinned, own_requirements
from pgdrain_cdk.bundle.sources import Sources, files_under
from pgdrain_cdk.bundle.trust import ca_files

LAMBDA_ROOT = "/var/task"
MAX_BYTES = 250 * 2**20  # Lambda's limit, unzipped.


class Bundle:
    """The asset's inputs. Gathering them reads only local files, so `digest` is cheap."""

    def __init__(self, config: Config, more_files: dict[str, bytes] | None = None) -> None:
        aws = config.aws
        self._python, self._architecture = aws.python_version, aws.architecture
        self._platform = _platform(aws.architecture, aws.python_version)
        self._compiler = _interpreter(aws.python_version)
        self._requirements = [*own_requirements(), *aws.requirements]
        unpinned = [line for line in aws.requirements if not is_pinned(line)]
        self._pins = installed_versions([*own_requirements(), *unpinned])
        sources = Sources(config)
        self._packages = sources.packages
        self._own = _own_files() | ca_files(config) | (more_files or {})
        self._user_files = _read(sources.files, sources.folder)

    @property
    def digest(self) -> str:
        """Hashes the inputs, to identify a cached build. No local path, time or host is in it."""
        files = sorted((self._own | self._user_files).items())
        inputs = (
            (self._python, self._platform, bool(self._compiler), self._requirements, self._pins),
            [(name, hashlib.sha256(content).digest()) for name, content in files],
            sorted(self._packages),
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def build(self, target: Path) -> None:
        self._install(target)
        _write(self._own, target)
        taken = {_module(path.name) for path in target.iterdir()}
        for name in self._user_files:
            if _module(name) in taken:
                raise BadConfig(f"{name} has the name of a package in the asset. Rename it.")
        _write(self._user_files, target)
        self._check_imports(target)
        if self._compiler:
            # Lambda's disk is read-only, so without .pyc files every cold start compiles again.
            # They are hash-based because the zip resets file times, which invalidates normal ones.
            options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-d", LAMBDA_ROOT]
            # A file that does not compile is left as source, and fails only if it is imported.
            subprocess.run(
                [self._compiler, "-I", "-m", "compileall", *options, target], check=False
            )
        if (size := sum(file.stat().st_size for file in target.rglob("*"))) > MAX_BYTES:
            raise BadConfig(
                f"The asset is {size // 2**20} MB, and Lambda takes {MAX_BYTES // 2**20}. "
                "Trim `requirements` or `include` in [aws]."
            )

    def _install(self, target: Path) -> None:
        done = self._uv_install(target, self._requirements, self._platform)
        if done.returncode:
            raise BadConfig(
                f"Cannot install the functions' packages for Python {self._python} on "
                f"{self._architecture}. {self._diagnose(target, done.stderr).strip()}"
            )
        # The scripts in bin hold the path of the local Python, which Lambda does not have.
        shutil.rmtree(target / "bin", ignore_errors=True)
        (target / ".lock").unlink(missing_ok=True)

    def _diagnose(self, target: Path, said: str) -> str:
        """Explains a failed install and quotes uv. Dry runs find which change would fix it."""

        def resolves(platform: str) -> bool:
            return not self._uv_install(target, suspects, platform, "--dry-run").returncode

        # pgdrain's own packages come first: if they fail, no change to `requirements` helps.
        suspects = self._requirements
        own = self._uv_install(target, own_requirements(), self._platform, "--dry-run")
        if own.returncode:
            suspects, said = own_requirements(), own.stderr
        newer = _platform(self._architecture, "3.12")
        cause = (
            "Check that uv can reach its package index, and that the index has Linux wheels of "
            "the versions installed here."
        )
        if not resolves(self._platform):
            if newer != self._platform and resolves(newer):
                on_x86 = resolves(_platform("x86_64", self._python))
                other_cure = ', or `architecture` to "x86_64"' if on_x86 else ""
                cause = (
                    f"Lambda runs Python {self._python} on Amazon Linux 2, whose glibc is too old "
                    "for the wheels of the package named below. "
                    f'Set `python_version` to "3.12" or later{other_cure}.'
                )
            elif not own.returncode:
                cause = (
                    "Each of `requirements` in [aws] needs a wheel for that, and must agree with "
                    "the versions installed here."
                )
        return f"{cause} uv says:\n{said}"

    def _uv_install(
        self, target: Path, requirements: list[str], platform: str, *options: str
    ) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as scratch:
            pins = Path(scratch, "pins.txt")
            pins.write_text("\n".join(self._pins))
            return _uv(
                *("pip", "install", "--quiet", "--only-binary=:all:", "--link-mode=copy", *options),
                *(f"--python={sys.executable}", f"--target={target}", f"--constraints={pins}"),
                *(f"--python-platform={platform}", f"--python-version={self._python}"),
                *requirements,
            )

    def _check_imports(self, target: Path) -> None:
        """Fails the build if a job needs a missing module, rather than the job's first run."""
        installed = {_module(path.name) for path in target.iterdir()}
        local = {_module(name) for name in self._user_files}
        for module, needed_by in self._packages.items():
            top = _module(module)
            if top not in installed or (
                top in local and not target.joinpath(*module.split(".")).is_dir()
            ):
                raise BadConfig(
                    f"{needed_by} needs the module {module}, which is not in the asset. Put it in "
                    "the config file's folder, or add its package to `requirements` in [aws]."
                )


def _platform(architecture: str, python: str) -> str:
    # The 3.11 runtime is Amazon Linux 2, with glibc 2.26. Later ones are 2023, with 2.34.
    glibc = "2_17" if python == "3.11" else "2_34"
    return f"{'aarch64' if architecture == 'arm64' else 'x86_64'}-manylinux_{glibc}"


@cache
def _interpreter(version: str) -> str | None:
    """Finds a local Python of the runtime's minor version, as no other's .pyc files will load."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    found = _uv("python", "find", "--no-project", "--no-python-downloads", f"cpython@{version}")
    return found.stdout.strip() or None


def _uv(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True, check=False)


def _own_files() -> dict[str, bytes]:
    package, version = Path(pgdrain.__file__).parent, metadata.version("pgdrain")
    about = f"Metadata-Version: 2.1\nName: pgdrain\nVersion: {version}\n"
    files = _read(set(files_under(package)), package.parent)
    return files | {f"pgdrain-{version}.dist-info/METADATA": about.encode()}


def _read(files: set[Path], root: Path) -> dict[str, bytes]:
    try:
        return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}
    except OSError as error:
        raise BadConfig(f"Cannot read {error.filename} for the asset: {error.strerror}.") from None


def _write(files: dict[str, bytes], target: Path) -> None:
    for name, content in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content)


def _module(name: str) -> str:
    """The top-level module that a path or a dotted name belongs to."""
    return name.partition("/")[0].partition(".")[0]
