#!/bin/bash
# Keeps a Slurm pod's accounts the same as the stack's users, so that a new user restarts no pod.
# The argument is a folder with the file `users`, of lines NAME UID, and a file NAME.keys for each.
set -u
given=$1
keys=/etc/ssh/gpuyard-keys
homes=/shared/home

is_ours() {
  grep -q "^$1:[^:]*:$2:[^:]*:gpuyard:" /etc/passwd
}

add() {
  local name=$1 uid=$2 made
  # A password of * matches none, where a locked account would also refuse keys.
  is_ours "$name" "$uid" || useradd --uid "$uid" --no-user-group --gid users --comment gpuyard --password '*' \
    --shell /bin/bash --home-dir "$homes/$name" --no-create-home --no-log-init "$name" || return
  # sshd refuses keys in a ConfigMap's folder, which anybody seems able to write to.
  install -D -m 644 "$given/$name.keys" "$keys/$name" || return
  # A home that exists is never changed or deleted. Of several pods, only one succeeds in making it.
  if [[ ! -d $homes/$name ]]; then
    mkdir -p "$homes" && made=$(mktemp -d "$homes/.new-XXXXXX") || return
    cp -r /etc/skel/. "$made" && chown -R "$uid:users" "$made" && mv -T "$made" "$homes/$name"
    rm -rf "$made"
  fi
  [[ -d $homes/$name ]]
}

sync_users() {
  local name uid status=0
  while IFS=: read -r name _ uid _; do
    grep -qxF "$name $uid" "$given/users" && continue
    rm -f "$keys/$name"
    userdel --force "$name" || status=1
  done < <(grep '^[^:]*:[^:]*:[^:]*:[^:]*:gpuyard:' /etc/passwd)
  while read -r name uid; do
    add "$name" "$uid" || status=1
  done <"$given/users"
  return $status
}

synced=
while :; do
  now=$(cat "$given"/* | sha256sum)
  [[ $now == "$synced" || ! -f $given/users ]] || { sync_users && synced=$now; }
  sleep "${GPUYARD_PAUSE:-10}"
done
