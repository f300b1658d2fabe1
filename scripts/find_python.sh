#!/usr/bin/env bash
# Prints the path of a Python of the given version, such as 3.14, or nothing if there is none.
# It looks on the PATH, and then among the Pythons that pyenv and uv have installed.
version=$1

try() {
  "$1" -c 'import sys; "%d.%d" % sys.version_info[:2] == sys.argv[1] or sys.exit(1); print(sys.executable)' "$version"
}

{
  try "python$version" || try python3 ||
    try "$(pyenv prefix "$version")/bin/python" ||
    try "$(uv python find --system "$version")"
} 2>/dev/null
