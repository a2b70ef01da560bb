target_sources(galop-generate PRIVATE cuda/absent.c)
