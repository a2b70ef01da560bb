add_layer(base error.c file.c function.c host.c installed.c json.c log.c object.c output.c
          python_sites.c quota.c region.c registry.c sized.c standard_streams.c symbols.c text.c
          thread.c trace.c unpack.c value.c wait.c
          loan/borrower.c loan/lender.c loan/wire.c)
