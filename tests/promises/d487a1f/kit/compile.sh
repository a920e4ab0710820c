#!/bin/sh
# Compiles every test with tvmc, or with $TVMC.
cd "$(dirname "$0")" || exit 2
export TOPHUB_LOCATION=NONE
status=0
for test in form_001 form_002 form_003 form_004 form_005 form_006 form_007 prefix_001; do
    ${TVMC:-tvmc} compile "$test.tflite" -o "$test.tar" --target ethos-n,llvm --target-ethos-n-variant n78 --target-ethos-n-tops 8 --target-ethos-n-ple_ratio 2 || status=1
done
exit $status
