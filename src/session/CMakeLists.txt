add_layer(session await.c builtin_collectives.c builtin_table.c builtins.c call.c launch_processes.c
          launch_ranks.c launch_threads.c folder.c validation.c issue.c pipe.c program.c ref.c registers.c
          relay.c serve.c session.c settings.c sharing.c timeline.c tracing.c transfer.c worker.c
          worker_loop.c worker_transfer.c)
