# shellcheck shell=bash
# For the scripts that build the distribution's source packages in $folder, which source this.

if ! command -v apt-get >/dev/null; then
    echo "The wheels are built on Debian or Ubuntu. Elsewhere, use: pip install ." >&2
    exit 1
fi

HARDENING="-fstack-protector-strong -D_FORTIFY_SOURCE=2"

# Sends all further output to $folder/log, whose end is shown if the script fails.
log_the_rest() {
    exec 3>&2 >"$folder/log" 2>&1
    trap '[ $? = 0 ] || tail -n 40 "$folder/log" >&3' EXIT
}

# Usage: fetch_source SOURCE_PACKAGE INSTALLED_PACKAGE
# Unpacks the source of that version into $folder/SOURCE_PACKAGE, and leaves its files in
# $folder/apt. apt works on a state of its own, so the system is not changed and root is not needed.
fetch_source() (
    mkdir -p "$folder"/apt/{lists/partial,parts}
    cd "$folder/apt"
    . /etc/os-release
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/"$ID".{list,sources}; do
        [ ! -f "$list" ] || sed -E '/^deb-src/d; s/^deb\s/deb-src /; s/^Types:.*/Types: deb-src/' \
            "$list" >"parts/${list##*/}"
    done
    options=(-qq -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true -o "Dir::Cache=$PWD"
        -o "Dir::State=$PWD" -o Dir::State::status=/dev/null -o Dir::Etc::SourceList=/dev/null
        -o "Dir::Etc::SourceParts=$PWD/parts")
    apt-get "${options[@]}" update
    version=$(dpkg-query --show --showformat='${source:Version}' "$2")
    # The archive drops a version once it has a newer one.
    request=$1=$version
    apt-cache "${options[@]}" showsrc "$1" | grep -Fx "Version: $version" >/dev/null || request=$1
    apt-get "${options[@]}" source --download-only "$request"
    # apt has checked the files against the archive's signed index.
    dpkg-source --no-check --extract "$1"_*.dsc "$folder/$1"
)
