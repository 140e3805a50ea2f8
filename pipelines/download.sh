#!/usr/bin/env bash
# Usage: download.sh FILE CHECKSUMS URL...
# Makes FILE from the first URL that gives the content that CHECKSUMS lists. An interrupted
# download is kept as FILE.partial, and continued.
set -uo pipefail
file=$1 checksums=$2
shift 2
partial=$file.partial

# The checksum of NAME.gz is that of NAME, so that a mirror may compress it anew. That of a tar is
# of the file as it is published.
name=$(basename "$file")
content=(cat)
[[ $name == *.gz && $name != *.tar.gz ]] && name=${name%.gz} content=(gzip -dcf)

# Each publisher has its own kind of checksum, which its length tells.
wanted=$(awk -v name="$name" '{ sub(/\r$/, "") } $2 == name { print tolower($1); exit }' "$checksums")
case ${#wanted} in
    64) hash=sha256sum ;;
    40) hash=sha1sum ;;
    32) hash=md5sum ;;
    *) echo "$checksums: has no checksum for $name; add a line 'SHA256  $name'" >&2 && exit 2 ;;
esac

progress=--no-progress-meter
[ -t 2 ] && progress=--progress-bar
CANNOT_CONTINUE=33

# Ends the script if it succeeds. Removes the partial file if there is no use in continuing it.
fetch() {
    echo "downloading $1" >&2
    curl --fail --location "$progress" --retry 2 --connect-timeout 30 --speed-time 60 \
        --continue-at - --output "$partial" --url "$1"
    case $? in
        0) ;;
        "$CANNOT_CONTINUE") rm -f "$partial" && return ;;
        *) return ;;
    esac
    if [[ $("${content[@]}" <"$partial" | $hash) == "$wanted "* ]]; then
        mv "$partial" "$file"
        exit
    fi
    echo "$1: its checksum is not the one in $checksums" >&2
    rm -f "$partial"
}

mkdir -p "$(dirname "$file")"
for url; do
    if [ -s "$partial" ]; then
        fetch "$url"
        [ -e "$partial" ] && continue
    fi
    fetch "$url"
done
echo "$file: no mirror gave it; try again, or give URL=MIRROR or DATA=FOLDER" >&2
exit 2
