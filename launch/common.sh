# shellcheck shell=bash
# What the launchers share.

PYTHON=${PYTHON:-python}
dry_run=false

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# The comment at the top of the script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# One line that a shell reads back as these very words.
quoted() {
  local word words=()
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_@%+=:,./-]+$ ]] || word="'${word//\'/\'\\\'\'}'"
    words+=("$word")
  done
  printf '%s\n' "${words[*]}"
}

# Runs a command, or in a dry run prints it.
perform() {
  if "$dry_run"; then quoted "$@"; else "$@"; fi
}

check_count() {
  [[ $2 =~ ^[1-9][0-9]*$ ]] || fail "$1 must be a whole number from 1 up, not '$2'."
}

# For a command that is repeated after an interruption.
check_repeatable() {
  (($#)) || fail "Put the arguments of research.main after --. See --help."
  local word
  for word in "$@"; do
    [[ $word != --fresh* ]] || fail "With --fresh a restart would begin again. Give a new --workdir."
  done
}
