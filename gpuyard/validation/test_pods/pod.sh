#!/bin/bash
# Runs in every pod of the NCCL Job. Each pod serves SSH; index 0 also runs mpirun, then releases the others.
# The arguments are the test command. Everything else arrives in GPUYARD_* variables.
# shellcheck disable=SC2329  # The checks' commands and the exit trap call these functions.
set -u

# Where a node's own driver is mounted in, nvidia-smi comes with it.
PATH=$PATH:/usr/local/nvidia/bin
state=/run/gpuyard
mkdir -p "$state/nccl" /run/sshd
# shellcheck disable=SC2034  # The checks' commands use it.
binary=$1

run_checks() {
  # The gate reads each check's output from between its two marks.
  local name command
  for name in $1; do
    command=GPUYARD_CHECK_$name
    echo "gpuyard-begin: $name"
    (eval "${!command}") 2>&1 </dev/null &
    wait $!
    printf '\ngpuyard-end: %s %s\n' "$name" $?
  done
}

settled_gpus() {
  # Fabric manager may still be training the NVSwitch links when the GPUs are first advertised.
  local gpus until=$((SECONDS + GPUYARD_FABRIC_WAIT))
  while :; do
    gpus=$(timeout 60 nvidia-smi -q -x 2>&1)
    [[ $gpus == *"<state>In Progress<"* && $SECONDS -lt $until ]] || break
    sleep 1
  done
  printf '%s\n' "$gpus"
}

# shellcheck disable=SC2016  # The inner shell expands them.
try_mount() {
  # The arguments are a path, and read or write. Only the first name is listed, since a bucket may hold millions.
  local said test='find "$1" -mindepth 1 -maxdepth 1 -print -quit'
  [[ $2 == read ]] || test='file=$(mktemp -p "$1" .gpuyard-XXXXXXXX) && trap "rm -f \"\$file\"" EXIT && echo ok >"$file" && sync "$file"'
  if said=$(timeout 60 bash -c "$test" - "$1" 2>&1); then
    echo "ok $1"
  else
    echo "cannot $2 $1: ${said:-no answer}"
  fi
}

report_nccl() {
  # NCCL's debug lines go to files: on stdout they would split rows, and a large pool's would rotate the log away.
  local pattern
  for pattern in 'Selected [Pp]rovider.*|Using network.*|NCCL version.*' 'via NET/.*' \
    'MNNVL 1 cliqueId [0-9a-f]+ cliqueSize [0-9]+' \
    'Failed to bind NVLink SHARP.*|Proceeding without NVLS support.*' \
    '[^ ]* ?NCCL WARN.*|NET/Plugin: Could not find.*'; do
    cat "$state"/nccl/* 2>/dev/null | grep -aoE "$pattern" | sort -u | head -n 60
  done
  [[ -z ${GPUYARD_PROOF:-} ]] || cat "$state"/nccl/* 2>/dev/null | grep -aF -m 1 -- "$GPUYARD_PROOF"
}

serve_ssh() {
  # ssh refuses a key that others can read. The run's one key identifies both ends.
  install -m 600 "$GPUYARD_KEYS/key" "$state/key" || return
  cp "$GPUYARD_KEYS/key.pub" "$state/authorized_keys"
  echo "gpuyard $(cat "$GPUYARD_KEYS/key.pub")" >"$state/known_hosts"
  cat >"$state/sshd_config" <<EOF
Port 2222
HostKey $state/key
AuthorizedKeysFile $state/authorized_keys
PidFile $state/sshd.pid
PermitRootLogin prohibit-password
PasswordAuthentication no
StrictModes no
UsePAM no
EOF
  # P6 nodes forget a TCP flow that is idle for 350 seconds.
  cat >"$state/ssh_config" <<EOF
Port 2222
IdentityFile $state/key
HostKeyAlias gpuyard
UserKnownHostsFile $state/known_hosts
BatchMode yes
ConnectTimeout 5
ServerAliveInterval 30
LogLevel ERROR
EOF
  /usr/sbin/sshd -f "$state/sshd_config" -E "$state/sshd.log" || { cat "$state/sshd.log"; return 1; }
}

release_peers() {
  local peer releases=()
  [[ $JOB_COMPLETION_INDEX == 0 && ! -f $state/released ]] || return 0
  touch "$state/released"
  for peer in "${hosts[@]:1}"; do
    timeout 20 ssh -n -F "$state/ssh_config" "$peer" touch "$state/released" 2>/dev/null &
    releases+=($!)
  done
  ((${#releases[@]} == 0)) || wait "${releases[@]}"
}

finish() {
  release_peers
  report_nccl
  [[ -f $state/sshd.pid ]] && kill "$(cat "$state/sshd.pid")"
}

await_peers() {
  # One retry loop covers DNS, image pulls and scheduling skew.
  local peer answer until=$((SECONDS + GPUYARD_PEER_WAIT))
  for peer in "${hosts[@]}"; do
    until answer=$(timeout 20 ssh -n -F "$state/ssh_config" "$peer" true 2>&1); do
      if ((SECONDS >= until)); then
        echo "gpuyard: no answer from $peer: $answer"
        return 1
      fi
      sleep 0.5
    done
  done
}

set_up() {
  [[ -n ${GPUYARD_SETUP:-} ]] || return 0
  set +u
  # shellcheck source=/dev/null
  source "$GPUYARD_SETUP" || return
  set -u
}

run_ranks() {
  # The arguments are a time limit, then mpirun's own.
  local limit=$1 name forwarded=() status started=$SECONDS
  shift
  # Ranks that start through sshd do not inherit the container's environment.
  for name in $(compgen -e); do
    case " $GPUYARD_FORWARD PATH LD_LIBRARY_PATH LD_PRELOAD " in *" $name "*) forwarded+=(-x "$name") && continue ;; esac
    case $name in NCCL_* | FI_* | PMIX_MCA_*) forwarded+=(-x "$name") ;; esac
  done
  # As variables, these suit Open MPI 4 and 5 alike.
  export OMPI_MCA_plm_rsh_args="-F $state/ssh_config" PRTE_MCA_plm_ssh_args="-F $state/ssh_config"
  export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
  export OMPI_MCA_orte_keep_fqdn_hostnames=1 PRTE_MCA_prte_keep_fqdn_hostnames=1
  # MPI only starts the ranks, so it keeps off the fabric that is under test.
  timeout --kill-after=10 "$limit" "$GPUYARD_MPIRUN" --allow-run-as-root --bind-to none --mca pml ob1 \
    --mca btl tcp,self "${forwarded[@]}" "$@" 2>&1 </dev/null &
  wait $!
  status=$?
  if ((status == 124 || (status == 137 && SECONDS - started >= limit))); then
    printf '\ngpuyard: the test hung, and was stopped after %s seconds\n' "$limit"
    return 124
  fi
  return $status
}

across_nodes() {
  local limit=$1
  shift
  printf "%s slots=$GPUYARD_GPUS\n" "${hosts[@]}" >"$state/hosts"
  run_ranks "$limit" --hostfile "$state/hosts" -np $((GPUYARD_NODES * GPUYARD_GPUS)) -N "$GPUYARD_GPUS" "$@"
}

# For the checks. Their NCCL lines stay out of the files that prove the main run's transport.
on_this_node() {
  # A run that does not finish gets one more try.
  local try status
  for try in 1 2; do
    ((try == 1)) || printf '\ngpuyard: trying again\n'
    NCCL_DEBUG=WARN run_ranks "$GPUYARD_CHECK_LIMIT" --host "localhost:$GPUYARD_GPUS" -np "$GPUYARD_GPUS" "$@" >"$state/check"
    status=$?
    cat "$state/check"
    grep -aq 'Avg bus bandwidth' "$state/check" && break
  done
  return "$status"
}

on_all_nodes() {
  NCCL_DEBUG=WARN across_nodes "$GPUYARD_CHECK_LIMIT" "$@"
}

await_imex() {
  # SSH can answer before a rack's IMEX daemons have found each other. So the first run there is small, and discarded.
  [[ -z ${GPUYARD_IMEX_WAIT:-} ]] || on_all_nodes "$binary" -b 8 -e 8 -g 1 >/dev/null || sleep "$GPUYARD_IMEX_WAIT"
}

launch() {
  await_imex
  NCCL_DEBUG=INFO NCCL_DEBUG_FILE="$state/nccl/%h.%p" across_nodes "$GPUYARD_RUN_LIMIT" "$@" || return
  run_checks "$GPUYARD_TOGETHER"
}

await_release() {
  # Later than the launcher's own limits, so that this matters only if the launcher has died.
  local until=$((SECONDS + 2 * GPUYARD_PEER_WAIT + GPUYARD_RUN_LIMIT + GPUYARD_CHECK_LIMIT + 5))
  until [[ -f $state/released ]]; do
    if ((SECONDS >= until)); then
      echo "gpuyard: the launcher never released this pod"
      return 1
    fi
    sleep 0.2
  done
}

hosts=()
for ((index = 0; index < GPUYARD_NODES; index++)); do
  hosts+=("$GPUYARD_JOB-$index.$GPUYARD_SERVICE")
done
trap finish EXIT
trap 'exit 143' TERM INT

set_up || exit 1
run_checks "$GPUYARD_BEFORE"
# Only now, so that the launcher waits for every node's own checks.
serve_ssh || exit 1
if [[ $JOB_COMPLETION_INDEX == 0 ]]; then
  await_peers && launch "$@"
else
  await_release
fi
status=$?
release_peers
GPUYARD_FABRIC_WAIT=0 run_checks "$GPUYARD_AFTER"
exit $status
