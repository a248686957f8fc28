target_sources(oarlock_core PRIVATE backend.cc)
