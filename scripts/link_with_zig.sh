#!/bin/sh
# Runs a link command that was written for Apple's linker with Zig's, which takes fewer options.
for argument; do
  shift
  case $argument in
    -bundle) set -- "$@" -shared ;;
    # This lists Python's symbols as missing on purpose. ports.py links libpython in its place.
    -Wl,@*/darwin-ld-cpython.sym) ;;
    *) set -- "$@" "$argument" ;;
  esac
done
exec "$@"
