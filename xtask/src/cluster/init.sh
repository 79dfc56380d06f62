#!/bin/busybox sh
# shellcheck shell=dash
# A node's first process. The second disk is a tar file with the test's configuration and images.
set -e
/bin/busybox --install -s /bin
export PATH=/bin

mkdir -p /dev /node
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
    insmod "$module"
done
mount -t ext4 /dev/vda /node
tar -xf /dev/vdb -C /node

ip link set lo up
ip address add "${ADDRESS:?}/24" dev eth0
ip link set eth0 up
ip route add default via "${GATEWAY:?}"
exec switch_root /node /usr/lib/systemd/systemd --unit="${UNIT:?}"
