#!/bin/sh
# Builds a Debian image for slices, with cloud-init and the GPU driver already in it. See docs/slices.md.
#
#     build.sh nvidia|amd|none OUT.qcow2 [PACKAGE...]
#
# SUITE names the Debian release. Run it as root, on x86-64, with: mmdebstrap and what make-disk.sh needs.
set -eu
usage() {
    echo "usage: $0 nvidia|amd|none OUT.qcow2 [PACKAGE...]" >&2
    exit 1
}
[ $# -ge 2 ] || usage
case $1 in
nvidia) driver="linux-headers-amd64 nvidia-kernel-dkms firmware-nvidia-gsp nvidia-smi nvidia-modprobe libcuda1" ;;
amd) driver="firmware-amd-graphics rocm-smi" ;;
none) driver= ;;
*) usage ;;
esac
image=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
mmdebstrap --variant=minbase --components="main contrib non-free non-free-firmware" \
    --include="linux-image-amd64 systemd-sysv udev dbus ifupdown iproute2 ca-certificates sudo" \
    --include="cloud-init cloud-guest-utils python3-cffi-backend openssh-server rsync $driver $*" \
    "${SUITE:-bookworm}" "$work/root"

printf 'datasource_list: [NoCloud]\nlocale: false\n' >"$work/root/etc/cloud/cloud.cfg.d/90-gpuaas.cfg"
echo 'LABEL=root / ext4 defaults,discard 0 1' >"$work/root/etc/fstab"
# Each guest makes its own.
rm -f "$work/root"/etc/ssh/ssh_host_* "$work/root/etc/hostname" "$work/root/etc/resolv.conf"
: >"$work/root/etc/machine-id"

"$(dirname "$0")/make-disk.sh" "$work/root" "$image"
sha256sum "$image"
