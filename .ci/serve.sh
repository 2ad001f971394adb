# Sourced by steps. Runs `nearby serve` with the flags in $serve_flags until the step ends, and sets
# $http to its URL and $work to a folder that goes with it.
work=$(mktemp -d)
mkfifo "$work/out"
"${NEARBY:-target/debug/nearby}" serve --data-dir "$work/data" --log-level warn "${serve_flags[@]}" \
  --grpc 127.0.0.1:0 --http 127.0.0.1:0 --resp 127.0.0.1:0 >"$work/out" &
trap "kill $!; wait $!; rm -r '$work'" EXIT
{ read -r _ _ address _ && read -r _ready; } <"$work/out"
http=http://${address#http=}
