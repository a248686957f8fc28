"""The hand-written part of the `oarlock` package: arrays, devices, threads and the call."""
