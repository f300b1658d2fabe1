#!/usr/bin/env bash
# Runs research.main on a Cloud TPU slice.
#
#   launch/tpu.sh ACTION --name=NAME --zone=ZONE [OPTION...] [-- ARGUMENT...]
#
#   create   Asks for the slice, and waits until it is ready.
#   setup    Copies this checkout to every host, and installs it.
#   run      Starts research.main with the ARGUMENTs on every host, and returns.
#   logs     Follows the log of host 0, or of --worker=N.
#   stop     Has the run save and stop.
#   watch    Does all that is needed to finish the run, again after each preemption. It needs
#            --workdir=gs://..., and leaves the slice to be deleted.
#   delete   Deletes the slice.
#
#   --route=tpu-api     The Cloud TPU API. --type is like v6e-16, and --runtime follows from it.
#   --route=compute     Compute Engine. --type is like ct6e-standard-4t. For several hosts, add
#                       --hosts=4 --topology=4x4. --image names another image family.
#   --project=ID, --spot, --poll=SECONDS, --dry_run
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

action=${1:---help} name='' zone='' project='' route=tpu-api type='' runtime='' spot=false
hosts=1 topology='' image=ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e worker=0 poll=60
case $action in
  --help | -h) usage && exit ;;
  create | setup | run | logs | stop | watch | delete) shift ;;
  *) fail "Unknown action '$action'. See --help." ;;
esac
while (($#)); do
  case $1 in
    --name=* | --zone=* | --project=* | --route=* | --type=* | --runtime=* | --hosts=* | \
      --topology=* | --image=* | --worker=* | --poll=*)
      key=${1%%=*}
      printf -v "${key#--}" %s "${1#*=}"
      ;;
    --spot) spot=true ;;
    --dry_run) dry_run=true ;;
    --) shift && break ;;
    *) fail "Unknown option '$1'. The arguments of research.main come after --." ;;
  esac
  shift
done
arguments=("$@")
[[ $name =~ ^[a-z][a-z0-9-]*$ && $zone ]] || fail "Give --zone, and a --name of a-z, 0-9 and -."
[[ $route == tpu-api || $route == compute ]] || fail "--route must be tpu-api or compute."
[[ $worker =~ ^[0-9]+$ && $poll =~ ^[0-9]+$ ]] || fail "--worker and --poll must be whole numbers."
check_count --hosts "$hosts"
((hosts == 1)) || [[ $route == compute ]] || fail "--hosts is for --route=compute. --type says it."
scope=(${project:+"--project=$project"})
here=("--zone=$zone" ${scope[@]+"${scope[@]}"})
regional=("--region=${zone%-*}" ${scope[@]+"${scope[@]}"})

compute() { perform gcloud compute "$@"; }

# The names of the Compute Engine hosts, in a fixed order.
machines() {
  if ((hosts == 1)); then
    echo "$name"
  elif "$dry_run"; then
    seq -f "$name-host-%g" 0 $((hosts - 1))
  else
    gcloud compute instance-groups managed list-instances "$name" "${here[@]}" \
      '--format=value(instance.basename())' | sort
  fi
}

# Prints ready, lost, absent or pending. If gcloud cannot say, it fails.
state() {
  local found
  if [[ $route == tpu-api ]]; then
    found=$(gcloud compute tpus queued-resources list "${here[@]}" "--filter=name~/$name\$" \
      '--format=value(state.state)') || return
    case $found in
      '') echo absent ;;
      ACTIVE) echo ready ;;
      SUSPENDED | FAILED) echo lost ;;
      *) echo pending ;;
    esac
    return
  fi
  if ((hosts == 1)); then
    found=$(gcloud compute instances list "--zones=$zone" ${scope[@]+"${scope[@]}"} \
      "--filter=name~^$name\$" '--format=value(status)') || return
  else
    found=$(gcloud compute instance-groups managed list "--zones=$zone" ${scope[@]+"${scope[@]}"} \
      "--filter=name~^$name\$" '--format=value(name)') || return
    [[ -z $found ]] || found=PENDING:$(gcloud compute instance-groups managed list-instances \
      "$name" "${here[@]}" '--format=value(instanceStatus)') || return
  fi
  if [[ -z $found ]]; then
    echo absent
  elif [[ $found =~ TERMINATED|STOPPED|SUSPENDED ]]; then
    echo lost
  elif (($(grep -c RUNNING <<<"$found") == hosts)); then
    echo ready
  else
    echo pending
  fi
}

# Runs a line of shell on the hosts: all, or the one of this number.
on() {
  local which=$1 line=$2 machine number=0 names
  if [[ $route == tpu-api ]]; then
    compute tpus tpu-vm ssh "$name" "${here[@]}" "--worker=$which" "--command=$line"
    return
  fi
  names=$(machines) || return
  for machine in $names; do
    if [[ $which == all || $which == "$number" ]]; then
      compute ssh "$machine" "${here[@]}" "--command=HOST=$number; $line" || return
    fi
    number=$((number + 1))
  done
}

create() {
  [[ $type ]] || fail "Give --type. See --help."
  local options
  if [[ $route == tpu-api ]]; then
    case $type in
      v6e-*) : "${runtime:=v2-alpha-tpuv6e}" ;;
      v5p-*) : "${runtime:=v2-alpha-tpuv5}" ;;
      v5litepod-* | v5e-*) : "${runtime:=v2-alpha-tpuv5-lite}" ;;
      v[234]-*) : "${runtime:=tpu-ubuntu2204-base}" ;;
      *) [[ $runtime ]] || fail "Give --runtime for a TPU of type $type." ;;
    esac
    options=("--node-id=$name" "--accelerator-type=$type" "--runtime-version=$runtime")
    if "$spot"; then options+=(--spot); fi
    compute tpus queued-resources create "$name" "${here[@]}" "${options[@]}" || return
  else
    options=("--machine-type=$type" --maintenance-policy=TERMINATE --boot-disk-size=200GB)
    options+=(--image-project=ubuntu-os-accelerator-images "--image-family=$image")
    options+=(--scopes=cloud-platform)
    if "$spot"; then options+=(--provisioning-model=SPOT --instance-termination-action=STOP); fi
    if ((hosts == 1)); then
      compute instances create "$name" "${here[@]}" "${options[@]}" || return
    else
      [[ $topology && $project ]] || fail "Several hosts need --topology and --project."
      compute instance-templates create "$name" "${scope[@]}" "${options[@]}"
      compute resource-policies create workload-policy "$name" "${regional[@]}" \
        --type=high-throughput "--accelerator-topology=$topology"
      compute instance-groups managed create "$name" "${here[@]}" "--size=$hosts" \
        "--template=$name" --target-size-policy-mode=bulk --default-action-on-vm-failure=do-nothing \
        "--workload-policy=projects/$project/regions/${zone%-*}/resourcePolicies/$name" || return
    fi
  fi
  "$dry_run" || while [[ $(state) == pending ]]; do sleep "$poll"; done
}

delete() {
  local status=0 # Each part is tried, since a failed create leaves some without others.
  if [[ $route == tpu-api ]]; then
    compute tpus queued-resources delete "$name" "${here[@]}" --force --quiet
  elif ((hosts == 1)); then
    compute instances delete "$name" "${here[@]}" --quiet
  else
    compute instance-groups managed delete "$name" "${here[@]}" --quiet || status=$?
    compute resource-policies delete "$name" "${regional[@]}" --quiet || status=$?
    compute instance-templates delete "$name" ${scope[@]+"${scope[@]}"} --quiet || status=$?
    return "$status"
  fi
}

# The checkout is packed once, so that a restart runs the code that began the run.
pack() {
  archive=${TMPDIR:-/tmp}/research.XXXXXX
  if ! "$dry_run"; then
    archive=$(mktemp "$archive")
    trap 'rm -f "$archive"' EXIT
  fi
  perform tar -czf "$archive" -C "$(dirname "$0")/.." --exclude=__pycache__ \
    research configs pyproject.toml constraints.txt README.md
}

setup() {
  local machine names
  if [[ $route == tpu-api ]]; then
    compute tpus tpu-vm scp "$archive" "$name:research.tgz" "${here[@]}" --worker=all || return
  else
    names=$(machines) || return
    for machine in $names; do
      compute scp "$archive" "$machine:research.tgz" "${here[@]}" || return
    done
  fi
  on all "mkdir -p research && tar -xzf research.tgz -C research && cd research &&
    (python3 -m pip --version || (sudo apt-get update && sudo apt-get install -y python3-pip)) &&
    python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.14 .venv &&
    python3 -m uv pip install --python .venv --constraint constraints.txt --editable '.[tpu]'"
}

identity() {
  quoted "${arguments[@]}" | cksum | tr -d ' '
}

# Prints the identity of the command that is running, if one is.
running() {
  "$dry_run" || on 0 '[ ! -e research/lock ] || flock -n research/lock true || cat research/command'
}

# Fails if another command is running. Otherwise its status is whether this one is.
is_running() {
  local found
  found=$(running) || return
  [[ -z $found || $found == "$(identity)" ]] || fail "The slice is busy with another run. Stop it first."
  [[ $found ]]
}

run() {
  local line place=--hosts=auto
  if [[ $route == compute ]]; then
    place=''
    # HOST is set on each machine, and expands there.
    ((hosts == 1)) || place="--hosts=\$HOST/$hosts@$(machines | sed -n 1p):8476"
  fi
  line="$(quoted .venv/bin/python -m research.main "${arguments[@]}") $place"
  line="$line & echo \$! >pid; wait \$!; echo \$? >status; rm pid"
  # The lock keeps a second run from starting beside one that is going on.
  on all "cd research && export HOST && if flock -n lock rm -f status; then
    echo $(identity) >command
    nohup flock -n lock sh -c $(quoted "$line") >>log 2>&1 </dev/null & fi"
}

watch() {
  local now status started=false failures=0
  while :; do
    now=$(state) || now=pending
    case $now in
      lost) delete || true ;;
      absent)
        started=false
        create || delete || true # There may be none to be had just now.
        ;;
      ready)
        if ! "$started"; then
          if is_running || { setup && run; }; then started=true; else failures=$((failures + 1)); fi
        elif status=$(on 0 'cat research/status 2>/dev/null || true') && [[ $status ]]; then
          [[ $status != 0 ]] || break
          # A host that is preempted fails the others before the slice is seen to be lost.
          [[ $status == 143 ]] || failures=$((failures + 1))
          started=false
        fi
        ((failures < 3)) || fail "The run failed three times on a sound slice. See its logs."
        ;;
    esac
    [[ $now == ready ]] || failures=0
    sleep "$poll"
  done
  echo "The run is finished. The slice is billed until you delete it." >&2
}

case $action in
  create | delete) "$action" ;;
  setup) pack && setup ;;
  run) check_repeatable "$@" && { is_running || run; } ;;
  logs) on "$worker" 'tail -n 100 -f research/log' ;;
  stop) on all 'cd research && if [ -e pid ]; then xargs kill -TERM <pid; fi' ;;
  watch)
    check_repeatable "$@"
    [[ " $* " == *" --workdir"[=\ ]gs://* ]] || fail "A preempted disk is lost. Give --workdir=gs://..."
    [[ $type ]] || fail "Give --type. See --help."
    pack
    if "$dry_run"; then create && setup && run; else watch; fi
    ;;
esac
