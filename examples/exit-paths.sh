#!/bin/sh
# Ends mcploop in every way that it can end, and shows that nothing is left each time.
#
#     cargo build --release && examples/exit-paths.sh [PATH_TO_MCPLOOP]
#
# The server is as awkward as they come: it sits behind a wrapper, ignores both EOF and SIGTERM, and leaves a helper in
# a session of its own, as a browser would. Needs Linux, for `setsid`.
set -eu

mcploop=$(realpath "${1:-$(dirname "$0")/../target/release/mcploop}")
work=$(mktemp -d)
gateway=
trap '[ -z "$gateway" ] || kill "$gateway" 2> /dev/null; rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
cd "$work"
export XDG_RUNTIME_DIR="$work" XDG_STATE_HOME="$work" XDG_CACHE_HOME="$work"

# Both scripts end by themselves after half a minute, in case mcploop fails to end them.
cat > linger.sh << 'END'
trap 'echo "  $1 got SIGTERM and ignores it" >> story' TERM
for _ in $(seq 300); do sleep 0.1; done 2> /dev/null
END
cat > server.sh << 'END'
echo "$PPID" >> pids
(setsid sh linger.sh helper < /dev/null > /dev/null 2>&1 & echo "$!" >> pids)
echo "$$" >> pids
"$1" demo 2> /dev/null
echo "  server got EOF and ignores it" >> story
exec sh linger.sh server
END
cat > config.json << 'END'
{
  "mcpServers": { "awkward": { "command": "sh", "args": ["-c", "sh server.sh ./program; exit"] } },
  "mcploop": { "stopTimeoutSeconds": 1 }
}
END
ln -s "$mcploop" program
mkfifo input output

# Repeats a command for up to ten seconds, until it succeeds.
eventually() {
    for _ in $(seq 200); do
        "$@" && return
        sleep 0.05
    done
    return 1
}

has_started() { [ "$(wc -l < pids)" -eq 3 ]; }

survivors() {
    while read -r pid; do
        if grep -qs '^State:.[^Z]' "/proc/$pid/status"; then echo "$pid"; fi
    done < pids
}

none_left() { [ -z "$(survivors)" ]; }

# Starts `mcploop stdio` with this shell as its client, on descriptors 3 and 4.
start() {
    echo "$1"
    : > pids
    : > story
    "$mcploop" stdio --config config.json < input > output 2> log &
    gateway=$!
    exec 3> input 4< output
    echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"exit-paths","version":"1"}}}' >&3
    read -r _ <&4
    eventually has_started
    echo "  running: wrapper, helper and server, as $(survivors | xargs)"
}

finish() {
    status=0
    wait "$gateway" 2> /dev/null || status=$?
    gateway=
    exec 3>&- 4<&-
    eventually none_left || true
    cat story
    echo "  mcploop's exit status: $status"
    [ "$status" -ne 0 ] || echo "  its last words: $(tail -n 1 log)"
    if ! none_left; then
        echo "  LEFT BEHIND: $(survivors | xargs)"
        exit 1
    fi
    printf '  left behind: nothing\n\n'
}

for signal in TERM INT HUP KILL; do
    start "SIG$signal"
    kill -s "$signal" "$gateway"
    finish
done

start "mcploop stop"
"$mcploop" stop > /dev/null
finish

start "The client closes mcploop's stdin"
exec 3>&-
finish

start "The client closes mcploop's stdout"
exec 4<&-
finish
