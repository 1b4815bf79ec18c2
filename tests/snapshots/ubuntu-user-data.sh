#!/bin/bash
cluster=example
dns_address=172.20.0.10
node_labels=gpuyard/pool=gpu,gpuyard/gpu=true,eks.amazonaws.com/nodegroup=gpu
node_taint=nvidia.com/gpu=true:NoSchedule
efa_devices=8
efa_installer=1.52.0

set -euo pipefail
shopt -s nullglob
export DEBIAN_FRONTEND=noninteractive
root=${GPUYARD_ROOT:-}
kernel=$(uname -r)
modules=(mlx5_ib ib_umad ib_uverbs efa)

fail() {
  echo "gpuyard: $*; this node will not join" >&2
  exit 1
}
trap 'fail "line $LINENO failed: $BASH_COMMAND"' ERR

retry() {
  local attempt
  for attempt in 1 2 3 4 5; do
    "$@" && return
    sleep $((attempt * 3))
  done
  fail "gave up on: $*"
}

systemctl disable --now apt-daily.timer apt-daily-upgrade.timer unattended-upgrades.service || true
mkdir -p "$root"/etc/{apt/apt.conf.d,modprobe.d,modules-load.d,sysctl.d,systemd/system/containerd.service.d}
echo 'DPkg::Lock::Timeout "180";' >"$root/etc/apt/apt.conf.d/90-gpuyard"
echo 'blacklist nouveau' >"$root/etc/modprobe.d/gpuyard.conf"

packages=("linux-headers-$kernel" gnupg mdadm xfsprogs)
modinfo mlx5_ib ib_umad ib_uverbs >/dev/null 2>&1 || packages+=("linux-modules-extra-$kernel")
retry apt-get update
retry apt-get install -y --no-install-recommends "${packages[@]}"

work=$(mktemp -d)
archive=aws-efa-installer-$efa_installer.tar.gz
for file in "$archive" "$archive.sig" aws-efa-installer.key; do
  retry curl -fsS --max-time 120 -o "$work/$file" "https://efa-installer.amazonaws.com/$file"
done
gpg --batch --homedir "$work" --import "$work/aws-efa-installer.key"
gpg --batch --homedir "$work" --verify "$work/$archive.sig" "$work/$archive"
tar -xzf "$work/$archive" -C "$work"
(cd "$work/aws-efa-installer" && ./efa_installer.sh -y --minimal)
rm -rf "$work"

modprobe -r efa || true
for module in "${modules[@]}"; do
  modprobe "$module"
done
printf '%s\n' "${modules[@]}" >"$root/etc/modules-load.d/gpuyard.conf"
udevadm settle || true

found=0
for driver in "$root"/sys/class/infiniband/*/device/driver; do
  [[ $(readlink "$driver") != */efa ]] || found=$((found + 1))
done
((found == efa_devices)) || fail "found $found EFA devices, expected $efa_devices"

echo 'vm.nr_hugepages = 5128' >"$root/etc/sysctl.d/90-gpuyard.conf"
sysctl -p "$root/etc/sysctl.d/90-gpuyard.conf"
printf '[Service]\nLimitMEMLOCK=infinity\n' >"$root/etc/systemd/system/containerd.service.d/gpuyard.conf"

links=("$root"/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*)
((${#links[@]})) || fail "found no local NVMe disk"
mapfile -t disks < <(readlink -f "${links[@]}" | sort -u)
array=/mnt/k8s-disks/0
mdadm --create /dev/md/kubernetes --run --force --level=0 --raid-devices="${#disks[@]}" "${disks[@]}"
mkfs.xfs -K -L k8s-disks -l su=8b /dev/md/kubernetes
mkdir -p "$root$array"
mount -o noatime /dev/md/kubernetes "$root$array"
echo "LABEL=k8s-disks $array xfs noatime,nofail 0 0" >>"$root/etc/fstab"
systemctl stop containerd
for folder in /var/lib/containerd /var/lib/kubelet /var/log/pods; do
  mkdir -p "$root$folder"
  cp -a "$root$folder" "$root$array/"
  mount --bind "$root$array/${folder##*/}" "$root$folder"
  echo "$array/${folder##*/} $folder none bind,nofail,x-systemd.before=containerd.service 0 0" >>"$root/etc/fstab"
done
systemctl daemon-reload
systemctl restart containerd

"$root/etc/eks/bootstrap.sh" "$cluster" --dns-cluster-ip "$dns_address" \
  --kubelet-extra-args "--node-labels=$node_labels --register-with-taints=$node_taint --max-pods=110"
