# shellcheck shell=bash
# For scripts in a guest: a real NFS server on the loopback.

# Exports /srv/e with OPTION (root_squash), and /srv/e/sub below it. Hard-mounts /srv/e by versions
# 3 and 4 at /n3 and /n4, and again at /brief3 and /brief4, where attributes last for one second.
nfs_up() {
    local version options=rw,async,${1:-root_squash},no_subtree_check,crossmnt
    modprobe -a nfsd nfs nfsv3 nfsv4 iptable_filter xt_tcpudp
    mkdir -p /srv/e /run/rpcbind /var/lib/nfs/rpc_pipefs /n{3,4} /brief{3,4}
    touch /var/lib/nfs/{etab,rmtab}
    truncate -s 600M /e.img && mkfs.ext4 -q -O ^has_journal /e.img && mount -o loop /e.img /srv/e
    mkdir /srv/e/sub && mount -t tmpfs -o mode=777 sub /srv/e/sub
    chown user: /srv/e
    mount -t nfsd nfsd /proc/fs/nfsd
    echo 10 | tee /proc/fs/nfsd/nfsv4{lease,grace}time /proc/sys/fs/nfs/nlm_grace_period >/dev/null
    printf '%s 127.0.0.1(%s,fsid=%d)\n' /srv/e "$options" 1 /srv/e/sub "$options" 2 >/etc/exports
    rpcbind && rpc.statd --no-notify && exportfs -ra && rpc.mountd && rpc.nfsd 4
    for version in 3 4; do
        options=vers=$version,hard,proto=tcp,timeo=20
        mount -t nfs -o "$options" 127.0.0.1:/srv/e "/n$version"
        mount -t nfs -o "$options,actimeo=1,nosharecache" 127.0.0.1:/srv/e "/brief$version"
    done
}

# Mounts /srv/e at /c0/3, /c0/4, /c1/3 and /c1/4, each with caches of its own. To version 4 they are
# still one client, so a delegation to one would leave the other stale.
two_clients_up() {
    local point
    echo 0 >/proc/sys/fs/leases-enable
    install -d -o user /c{0,1} /c{0,1}/{3,4}
    for point in /c{0,1}/{3,4}; do
        mount -t nfs -o "vers=${point##*/},hard,proto=tcp,timeo=20,nosharecache" 127.0.0.1:/srv/e "$point"
    done
}

two_clients_down() {
    umount -l /c{0,1}/{3,4}
    echo 1 >/proc/sys/fs/leases-enable
}

hang() { iptables -A INPUT -p tcp --dport 2049 -j DROP; }
thaw() { iptables -F INPUT; }
