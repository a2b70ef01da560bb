target_sources(galop-generate PRIVATE cpu/backend.c)
