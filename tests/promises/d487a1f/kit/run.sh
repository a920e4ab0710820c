#!/bin/sh
# Runs every test with rtvm, or with $RTVM, and leaves the outputs in results/.
cd "$(dirname "$0")" || exit 2
mkdir -p results
status=0
for test in form_001 form_002 form_003 form_004 form_005 form_006 form_007 prefix_001; do
    # rtvm appends to an output that exists.
    rm -rf model "results/$test.npz" && mkdir model
    if tar -xf "$test.tar" -C model &&
        ${RTVM:-rtvm} --model=model --device=cpu --input="${test}_input.npz" --output="results/$test.npz" \
            >"results/$test.log" 2>&1; then
        echo "ran $test"
    else
        echo "$test did not run: it has no .tar, or results/$test.log says why"
        status=1
    fi
done
rm -rf model
exit $status
