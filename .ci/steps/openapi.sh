#!/bin/bash
# Fuzzes the HTTP API against its own OpenAPI document. EXAMPLES and SEED make a longer or another run.
set -euo pipefail

tools=$PWD/target/ci/schemathesis
[[ -x $tools/bin/schemathesis ]] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet --no-compile 'schemathesis~=4.32'; }
[[ ${1-} != --install ]] || exit 0
source "$(dirname "$0")/../serve.sh"
curl --fail --silent --output /dev/null --request PUT "$http/v1/collections/drivers/objects/ada" \
  --data '{"lat": 48.8584, "lon": 2.2945, "attributes": {"seats": 4}}'

cd "$work"
# All paths share one parameter, the time limit. A drawn limit of 1 ms would rightly end in 503 or 504.
curl --fail --silent "$http/openapi.json" | python3 -c '
import json, sys
document = json.load(sys.stdin)
for path in document["paths"].values():
    del path["parameters"]
json.dump(document, sys.stdout)' >openapi.json
cat >schemathesis.toml <<'END'
# No schema can say that a ring must not cross itself. The document gives such requests 422.
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "404", "409", "422"]
END
"$tools/bin/schemathesis" run openapi.json --url "$http" --checks all --no-color \
  --max-examples "${EXAMPLES:-10}" --seed "${SEED:-1}" --phases "${PHASES:-examples,coverage,fuzzing,stateful}"
