/* /proc lets nobody but root open the descriptors of a process that is not dumpable. */
#include "ranks.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void drop_capabilities(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[2] = {0};
  assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

TEST_ON(the_message_gives_a_remedy_that_works, "process") {
  drop_capabilities();
  for (int dumpable = 0; dumpable < 2; dumpable++) {
    galop_bootstrap_t *bootstrap;
    galop_comm_t *comm = NULL;
    int how = 0;
    pid_t child = fork_second_rank(30, &bootstrap);
    assert_int_equal(prctl(PR_SET_DUMPABLE, dumpable), 0);
    assert_fails(galop_comm_create(bootstrap, NULL, &comm), dumpable ? GALOP_OK : GALOP_ERR_SYSTEM,
                 dumpable ? "" : "prctl(PR_SET_DUMPABLE, 1)");
    assert_int_equal(prctl(PR_SET_DUMPABLE, 1), 0);
    release_all(comm, bootstrap);
    if (child == 0)
      _exit(0);
    assert_int_equal(waitpid(child, &how, 0), child);
    assert_int_equal(how, 0);
  }
}
