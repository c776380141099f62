#!/bin/sh
# Turns a root file system that has /vmlinuz and /initrd.img into a disk that boots with BIOS and with UEFI.
# Nothing is mounted. The root partition comes last, so that cloud-init can grow it.
#
#     make-disk.sh FOLDER OUT.qcow2
#
# It needs: grub-pc-bin grub-efi-amd64-bin mtools e2fsprogs fdisk qemu-utils
set -eu
tree=$1 image=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
disk=$work/disk
boot_mib=16
root_mib=$(($(du -sm "$tree" | cut -f1) * 5 / 4 + 64))

truncate -s "$((1 + boot_mib + root_mib))M" "$disk"
printf 'start=1MiB, size=%sMiB, type=ef\nbootable, type=83\n' $boot_mib | sfdisk --quiet "$disk"
mke2fs -q -t ext4 -L root -d "$tree" -E "offset=$(((1 + boot_mib) << 20))" "$disk" "${root_mib}M"

cat >"$work/grub.cfg" <<END
search --label root --set root
linux /vmlinuz root=LABEL=root console=ttyS0 ${KERNEL_OPTIONS:-}
initrd /initrd.img
boot
END
grub() { grub-mkimage --config "$work/grub.cfg" --prefix / "$@" part_msdos ext2 search linux boot; }

grub --format i386-pc --output "$work/core.img" biosdisk
dd if=/usr/lib/grub/i386-pc/boot.img of="$disk" bs=440 count=1 conv=notrunc status=none
dd if="$work/core.img" of="$disk" bs=512 seek=1 conv=notrunc status=none

grub --format x86_64-efi --output "$work/BOOTX64.EFI"
mformat -i "$disk@@1M" -T $((boot_mib * 2048)) ::
mmd -i "$disk@@1M" ::EFI ::EFI/BOOT
mcopy -i "$disk@@1M" "$work/BOOTX64.EFI" ::EFI/BOOT

qemu-img convert -f raw -O qcow2 "$disk" "$image"
