#!/bin/sh
# Installs the peers, unless they are there, and runs the whole comparison. Arguments go to the benchmark.
# Needs npm and python3. BENCH_PEERS names the folder for the peers.
set -eu
cd "$(dirname "$0")/../.."
export BENCH_PEERS="${BENCH_PEERS:-$PWD/target/peers}"

cargo build --release --locked --manifest-path benches/peer/Cargo.toml --target-dir "$BENCH_PEERS/rmcp"
if [ ! -e "$BENCH_PEERS/npm/node_modules/.bin/supergateway" ]; then
    npm install --prefix "$BENCH_PEERS/npm" --ignore-scripts supergateway@4.0.0 mcp-proxy@6.7.19
fi
if [ ! -e "$BENCH_PEERS/python/bin/mcp-proxy" ]; then
    python3 -m venv "$BENCH_PEERS/python"
    "$BENCH_PEERS/python/bin/pip" install --quiet mcp-proxy==0.13.0 mcp==1.30.0
fi
exec cargo bench --bench calls -- "$@"
