# shellcheck shell=bash
# For scripts in a guest: Lustre's servers, which keep their files in memory, and two clients.

NID=127.0.0.2@tcp

# Loads a module of /opt/rig/lustre, or else of the kernel's own, after those that it needs.
load() {
    local file=/opt/rig/lustre/$1.ko needed
    [[ -e /sys/module/${1//-/_} ]] && return
    [[ -e $file ]] || { modprobe "$1"; return; }
    for needed in $(modinfo -F depends "$file" | tr , ' '); do load "$needed"; done
    insmod "$file"
}

# start_target MDT|OST INDEX. Without localrecov, a client on the server's node gets no recovery.
start_target() {
    mkdir -p "/srv/$1$2"
    OSD_WBC_TGT_TYPE=$1 OSD_WBC_INDEX=$2 OSD_WBC_PRIMARY_MDT=1 OSD_WBC_FSNAME=lustre \
        OSD_WBC_MGS_NID=$NID mount.lustre -o localrecov lustre-wbcfs "/srv/$1$2"
}

# Mounts one filesystem, of one MDT and six OSTs, at /l1 and /l2.
lustre_up() {
    local module index client
    cp /opt/rig/lustre/lib*.so* /usr/lib/
    cp /opt/rig/lustre/{lctl,lfs,mount.lustre} /usr/bin/
    modprobe -a dummy crc32_generic
    # LNet passes over lo, and a server needs a NID other than 0@lo.
    ip link add lnet type dummy
    ip address add "${NID%@*}/32" dev lnet
    ip link set lnet up
    mount -t debugfs debug /sys/kernel/debug
    for module in ksocklnd lustre osc osd_wbcfs mgs mdt mdd lod osp ofd; do load $module; done
    lctl set_param debug=0
    start_target MDT 0
    lctl set_param mdt.*.identity_upcall=NONE
    for index in {0..5}; do start_target OST "$index"; done
    for client in /l1 /l2; do
        mkdir $client
        mount.lustre -o flock,user_xattr $NID:/lustre $client
    done
    chown user: /l1
    until lfs setstripe -c 6 /l1/probe && [[ $(lfs getstripe -c /l1/probe) == 6 ]]; do
        rm -f /l1/probe
        sleep 1
    done
    rm /l1/probe
}

# Its files are lost with it, so each OST can be stopped only once.
stop_ost() { umount -f "/srv/OST$1"; }

# Fails the calls that wait for a stopped OST.
give_up_ost() { lctl set_param "osc.lustre-OST000$1-osc-[^M]*.active=0"; }

# Each transfer waits for SECONDS in its server. 0 ends that.
delay_transfers() { lctl set_param fail_val="$1" fail_loc=$(($1 ? 0x214 : 0)); }

# The OSTs of one node share that setting. So a job that wants one of them slow writes the seconds
# to the FIFO $1/ask before each transfer, and reads $1/set. It ends with "end".
delay_on_request() {
    local seconds
    while read -r seconds <"$1/ask" && [[ $seconds != end ]]; do
        delay_transfers "$seconds" >"$1/set"
    done
}

# Without its locks, a client has to ask the servers again.
forget() { lctl set_param 'ldlm.namespaces.lustre-*-[om][sd]c-[^M]*.lru_size=clear'; }

drop_mdt_requests() { lctl net_drop_add -s '*' -d '*' -r 1 -p 12; }

activate_mdt() { lctl set_param "mdc.lustre-MDT0000-mdc-*.active=$1"; }
