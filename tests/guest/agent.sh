# shellcheck shell=bash
# Runs in the guest. Takes lines "UID SECONDS SCRIPT", and answers each with "= STATUS OUTPUT".
# SCRIPT and OUTPUT are in base64.
echo "= 0"
while read -r uid seconds script && [[ $uid != end ]]; do
    base64 -d <<<"$script" >/tmp/script
    rm -f /tmp/output
    HOME=/home/user timeout -s KILL "$seconds" setpriv --reuid "$uid" --regid "$uid" \
        --clear-groups bash -e /tmp/script </dev/null >/tmp/output 2>&1
    echo "= $? $(base64 -w 0 /tmp/output)"
done
