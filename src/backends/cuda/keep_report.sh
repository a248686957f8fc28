#!/bin/sh
# Runs a compiler's command, and keeps what it says in OBJECT.report. Shows all of that but ptxas's
# account of each kernel's registers, which a test reads.
previous=
for argument; do
  [ "$previous" = -o ] && report=$argument.report
  previous=$argument
done
"$@" 2>"$report"
status=$?
grep -v -e '^ptxas info' -e 'bytes stack frame' "$report" >&2
exit $status
