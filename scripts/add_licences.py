"""Usage: add_licences.py PLAIN_WHEEL REPAIRED_WHEEL OUTPUT_FOLDER ORIGINS

Writes a copy of the repaired wheel with the licence of each library in it. Those that auditwheel
copied are traced to their Debian packages. The file ORIGINS has a line for each library that was
prepared for the wheel: its path, a tab, and the system's file or the unpacked source package that
it was made from. A library with no licence is an error.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from auditwheel.wheeltools import InWheel

COMMON_LICENCES = Path("/usr/share/common-licenses")
# What the summary says of a source package, besides its files.
NOTES = {
    "libjpeg-turbo": "This software is based in part on the work of the Independent JPEG Group.",
    "ffmpeg": "FFmpeg, libsndfile and soxr were built by build-media-libraries.sh, which is here\n"
    "too. This FFmpeg has no part that is under the GPL: it is under the LGPL, version 2.1 or\n"
    "later. You may replace any library. rename_symbols.py gives its symbols the names they need.",
}
RECIPES = {"ffmpeg": ["build-media-libraries.sh", "source-packages.sh", "rename_symbols.py"]}


@dataclass
class Source:
    """A source package of the distribution."""

    version: str
    copyright: Path
    files: list[str] = field(default_factory=list)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def module_and_libraries(plain_wheel: Path) -> tuple[str, list[Path]]:
    """The wheel's module, and what it loads before its repair, which auditwheel copies from."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(plain_wheel) as wheel:
        (module,) = (name for name in wheel.namelist() if name.endswith(".so"))
        listing = output_of("ldd", wheel.extract(module, folder))
    return module, [Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", listing)]


def source_of(library: Path) -> tuple[str, Source]:
    """The source package, and its name, of an installed file or of its own unpacked folder."""
    if library.is_dir():
        log = ["dpkg-parsechangelog", f"-l{library}/debian/changelog"]
        name, version = (output_of(*log, f"-S{key}") for key in ("Source", "Version"))
        return name, Source(version, library / "debian/copyright")
    # /lib is a link to /usr/lib, and dpkg knows a file by only one of its two names.
    names = str(library), str(library).removeprefix("/usr")
    search = ["dpkg-query", "--search", *names]
    found = subprocess.run(search, capture_output=True, text=True, check=False)
    owner = re.search(r"^(\S+): /", found.stdout, re.MULTILINE)
    if not owner:
        sys.exit(f"{library} belongs to no package, so its licence is not known")
    form = "--showformat=${Package} ${source:Package} ${source:Version}"
    binary, name, version = output_of("dpkg-query", "--show", form, owner[1]).split()
    return name, Source(version, Path("/usr/share/doc", binary, "copyright"))


def copied_sources(
    copies: list[Path], originals: list[Path], origins: dict[Path, Path]
) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    by_name = {path.name: path for path in originals}
    for copy in copies:
        original = by_name.get(re.sub(r"-[0-9a-f]{8}\.", ".", copy.name, count=1))
        if original is None:
            sys.exit(f"cannot tell where {copy.name} came from, so its licence is not known")
        name, source = source_of(origins.get(original, original))
        sources.setdefault(name, source).files.append(f"{copy.parent.name}/{copy.name}")
    return sources


def licence_texts(name: str, source: Source) -> dict[str, bytes]:
    """A package's copyright file, and the shared texts that it names in place of quoting them."""
    if not source.copyright.is_file() or not (text := source.copyright.read_bytes()).strip():
        sys.exit(f"{name} has no licence at {source.copyright}; reinstall it with its documents")
    texts = {f"{name}.txt": text}
    for cited in re.findall(rb"/usr/share/common-licenses/([\w.+-]*\w)", text):
        path = COMMON_LICENCES / cited.decode()
        if not path.is_file():
            sys.exit(f"the licence of {name} refers to {path}, which is missing")
        texts[f"common-licenses/{path.name}"] = path.read_bytes()
    return texts


def summary(sources: dict[str, Source]) -> bytes:
    system = output_of("sh", "-c", '. /etc/os-release && echo "$PRETTY_NAME"')
    lines = [
        f"This wheel holds libraries from these source packages of {system}.",
        "`apt-get source NAME=VERSION` fetches one. NAME.txt is its copyright file, which also",
        "covers parts that are not in the wheel, such as its packaging, tests and tools.",
    ]
    for name in sorted(NOTES.keys() & sources.keys()):
        lines += ["", NOTES[name]]
    for name, source in sorted(sources.items()):
        lines += ["", f"{name}={source.version}", *(f"    {file}" for file in source.files)]
    return "\n".join([*lines, ""]).encode()


def main(plain: Path, repaired: Path, output: Path, listed: Path) -> None:
    module, originals = module_and_libraries(plain)
    lines = (line.split("\t") for line in listed.read_text().splitlines())
    origins = {Path(library): Path(origin) for library, origin in lines}
    with InWheel(repaired, output / repaired.name) as root:
        sources = copied_sources(sorted(root.glob("*.libs/*")), originals, origins)
        for library, origin in origins.items():
            stem = library.name.partition(".")[0]
            for path in originals:
                if path.name.startswith(f"{stem}.") and path != library:
                    sys.exit(f"the module was linked to {path}, not to {library}")
            if library.suffix == ".a":
                name, source = source_of(origin)
                sources.setdefault(name, source).files.append(f"{module} (linked statically)")
        texts = {"README.txt": summary(sources)}
        for name, source in sources.items():
            texts |= licence_texts(name, source)
            texts |= {n: Path(__file__).with_name(n).read_bytes() for n in RECIPES.get(name, [])}

        (info,) = root.glob("*.dist-info")
        for name, text in texts.items():
            path = info / "licenses/bundled" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        own = b"License-File: LICENSE\n"
        added = "".join(f"License-File: bundled/{name}\n" for name in sorted(texts)).encode()
        metadata = info / "METADATA"
        metadata.write_bytes(metadata.read_bytes().replace(own, own + added, 1))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
