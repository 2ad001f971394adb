#!/usr/bin/env bash
# Compares the RESP front end with a real Valkey, and drives it with the usual Redis clients.
set -euo pipefail
tools=$PWD/target/ci/redis
tests=cli/tests/redis
[ -x "$tools/bin/valkey-server" ] || micromamba create -qy -p "$tools" -c conda-forge valkey-server=9.1
[ -d "$tools/python" ] || python3 -m pip install -q --no-compile --target "$tools/python" redis ruff
[ -d "$tools/node_modules" ] || npm install --silent --prefix "$tools" ioredis
[[ ${1-} != --install ]] || exit 0
export PATH=$tools/bin:$tools/python/bin:$PATH PYTHONPATH=$tools/python NODE_PATH=$tools/node_modules
export PYTHONDONTWRITEBYTECODE=1
ruff check -q --no-cache --config python/pyproject.toml --ignore PT $tests bench/src
ruff format -q --no-cache --config python/pyproject.toml --check $tests bench/src

dir=$(mktemp -d)
any=127.0.0.1:0
exec 3< <(exec target/debug/nearby serve --data-dir "$dir/data" --shards 4 --log-level warn \
  --grpc $any --http $any --resp $any)
nearby=$!
trap 'kill $nearby $(jobs -p); wait; rm -rf "$dir"' EXIT
read -r listening <&3 && read -r _ready <&3
port=${listening##*:}
valkey_port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
valkey-server --bind 127.0.0.1 --port "$valkey_port" --dir "$dir" --save '' >/dev/null &

python3 $tests/redis_py.py "$port"
node $tests/ioredis.cjs "$port"
seq 5000 | sed 's/.*/GEOADD piped 2.35 48.85 m&/' | valkey-cli -p "$port" --pipe | grep 'errors: 0, replies: 5000'
[ "$(valkey-cli -p "$port" ZCARD piped)" = 5000 ]
valkey-benchmark -p "$port" -n 2000 -q GEOSEARCH sicily FROMLONLAT 15 37 BYRADIUS 200 km | grep -o '[0-9.]* requests per second'
python3 $tests/compare.py "127.0.0.1:$port" "127.0.0.1:$valkey_port" --commands 4000
