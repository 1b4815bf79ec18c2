#!/bin/bash
# Slurm runs this as root in a worker, before each job. A failure would drain the node.
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# The fabric pins memory, and a user's job has no capability that lifts the limit.
for process in /proc/[0-9]*; do
  [[ $(cat "$process/comm" 2>/dev/null) == slurmd ]] && prlimit --pid "${process#/proc/}" --memlock=unlimited
done

scratch=/var/lib/enroot
if [[ -d $scratch ]]; then
  # Only root may make a folder here, so that nobody can lay one out for another user.
  chmod 755 "$scratch"
  install -d -m 700 -o "$SLURM_JOB_UID" "$scratch/$SLURM_JOB_UID"
  # Enroot needs user namespaces, which Ubuntu keeps from ordinary users.
  restriction=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
  [[ -f $restriction ]] && echo 0 >"$restriction"
fi
exit 0
