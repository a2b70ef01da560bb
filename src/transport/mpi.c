#include "transport/mpi.h"

#include "base/error.h"
#include "module/plugin.h"

#include <dlfcn.h>
#include <string.h>

/* The two families have different binary interfaces, so each has its own build of the plug-in. */
typedef struct family {
  const char *plugin;
  const char *libraries[2];
  const char *size_variable; /* that its launcher sets */
} family_t;

static const family_t families[] = {
    {"openmpi", {"libmpi.so.40"}, "OMPI_COMM_WORLD_SIZE"},
    {"mpich", {"libmpi.so.12", "libmpich.so.12"}, "PMI_SIZE"},
};

static bool is_loaded(const family_t *family) {
  for (size_t i = 0; i < LENGTH(family->libraries) && family->libraries[i]; i++) {
    void *handle = dlopen(family->libraries[i], RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
      return dlclose(handle) == 0;
  }
  return false;
}

/* Leaves NULL if nothing speaks for either. */
static galop_status_t choose_family(const family_t **out) {
  const char *chosen = getenv("GALOP_MPI");
  const family_t *loaded = NULL, *launched = NULL;
  for (size_t i = LENGTH(families); i-- > 0;) {
    const family_t *family = &families[i];
    if (chosen && strcmp(chosen, family->plugin) == 0) {
      *out = family;
      return GALOP_OK;
    }
    launched = getenv(family->size_variable) ? family : launched;
    if (is_loaded(family) && (!loaded || launched == family))
      loaded = family;
  }
  if (chosen && *chosen)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "GALOP_MPI must be openmpi or mpich, not '%s'", chosen);
  *out = loaded ? loaded : launched;
  return GALOP_OK;
}

static galop_status_t check_plugin(const family_t *family) {
  galop_module_t *plugin;
  GALOP_TRY(galop_plugin_load(family->plugin, &plugin));
  galop_release(plugin);
  return GALOP_OK;
}

static galop_status_t find_usable_family(const family_t **out) {
  GALOP_TRY(choose_family(out));
  if (*out)
    return check_plugin(*out);
  char reasons[MESSAGE_BYTES] = "";
  for (size_t i = 0; i < LENGTH(families); i++) {
    *out = &families[i];
    galop_status_t status = check_plugin(*out);
    if (status == GALOP_OK)
      return GALOP_OK;
    if (status != GALOP_ERR_UNAVAILABLE)
      text_append(reasons, sizeof reasons, "%s%s", *reasons ? "; " : "", galop_error_message());
  }
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s",
                    *reasons ? reasons
                             : "this build has no MPI plug-in: install libopenmpi-dev or "
                               "libmpich-dev, and build again");
}

galop_status_t mpi_check(void) {
  return find_usable_family(&(const family_t *){NULL});
}

/* Under another family's launcher, every process silently becomes a job of one rank. */
static galop_status_t check_launcher(const transport_t *transport) {
  const char *const variables[] = {families[0].size_variable, families[1].size_variable,
                                   "SLURM_STEP_NUM_TASKS"};
  for (size_t i = 0; i < LENGTH(variables) && transport->size == 1; i++) {
    const char *size = getenv(variables[i]);
    if (size && strtol(size, NULL, 10) > 1)
      return GALOP_FAIL(GALOP_ERR_MISMATCH,
                        "the launcher started %s ranks, but MPI sees only one: they are not of the "
                        "same MPI. GALOP_MPI chooses between openmpi and mpich",
                        size);
    if (size)
      break;
  }
  return GALOP_OK;
}

galop_status_t mpi_open(const void *comm, int64_t timeout_ns, transport_t **out) {
  galop_value_t result, args[] = {{.type = GALOP_TYPE_POINTER, .as.pointer = (void *)comm},
                                  galop_int(timeout_ns),
                                  galop_string(GALOP_VERSION)};
  const family_t *family;
  GALOP_TRY(find_usable_family(&family));
  GALOP_TRY(plugin_call(family->plugin, "open", args, LENGTH(args), &result));
  transport_t *transport = result.as.pointer;
  galop_status_t status = comm ? GALOP_OK : check_launcher(transport);
  if (status == GALOP_OK)
    *out = transport;
  else
    transport->close(transport);
  return status;
}
