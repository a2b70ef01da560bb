add_layer(
  session admission.c arguments.c await.c builtin_collectives.c builtin_table.c builtins.c call.c collect.c
  deadline.c decline.c fetch.c folder.c issue.c journal.c launch_processes.c launch_ranks.c
  launch_threads.c lobby.c membership.c notifier.c origin.c pipe.c program.c recovery.c ref.c
  registers.c relay.c reply.c reports.c restore.c serve.c server.c session.c settings.c sharing.c
  shipping.c sleep.c timeline.c tracing.c transfer.c validation.c worker.c worker_life.c
  worker_loop.c worker_transfer.c)
