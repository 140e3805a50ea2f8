#!/bin/sh
# Usage: tests/build_kenlm.sh PYTHON PROGRAM
# Builds KenLM's `query`, which the n-gram tests compare with. Its Python package does not compile
# for Python 3.13 or later, but holds the sources. They need only a C++ compiler.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$1" -m pip download --quiet --no-deps --dest "$folder" kenlm==0.3.0
tar -xf "$folder"/kenlm-*.tar.gz -C "$folder" --strip-components 1
(
    cd "$folder"
    find lm util util/double-conversion -maxdepth 1 -name '*.cc' ! -name '*main.cc' ! -name '*test.cc' \
        -exec "${CXX:-c++}" -std=c++11 -w -I. -DKENLM_MAX_ORDER=6 -DNDEBUG -pthread -o query \
        lm/query_main.cc {} +
)
mv "$folder/query" "$2"
