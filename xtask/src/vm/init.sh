#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process. The kernel's command line sets PIPE_HOOKS, CGROUP and TESTS, the file
# that names the tests to run. Lines that start with "guest:" are for the host.

/bin/busybox --install -s /bin
export PATH=/bin PIPE_TEST_BIN_DIR=/bin

prepare() {
    mkdir -p /proc /sys /dev /tmp /var/log &&
        chmod 1777 /tmp &&
        mount -t proc proc /proc &&
        mount -t sysfs sysfs /sys &&
        mount -t devtmpfs devtmpfs /dev &&
        mount -t securityfs securityfs /sys/kernel/security &&
        ip link set lo up || return

    if [ "${CGROUP:?}" = v2 ]; then
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
    else
        mount -t tmpfs tmpfs /sys/fs/cgroup &&
            mkdir /sys/fs/cgroup/cpu,cpuacct &&
            ln -s cpu,cpuacct /sys/fs/cgroup/cpu &&
            mount -t cgroup -o cpu,cpuacct cgroup /sys/fs/cgroup/cpu,cpuacct
    fi
}

if prepare; then
    echo "guest: release $(uname -r)"
    dmesg -c >/dev/null
    # Through a pipe, so that the tests see no terminal and print no colors.
    set -o pipefail
    xargs suite --exact --test-threads=1 --nocapture <"${TESTS:?}" 2>&1 | cat && echo "guest: passed"
    dmesg | tee /tmp/dmesg
    sed -nE 's/.*((WARNING|BUG):.*)/guest: kernel \1/p' /tmp/dmesg
fi
# Changing the console's mode waits until its output has been sent.
stty sane
poweroff -f
