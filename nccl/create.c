#include "create.h"

#include "error.h"
#include "group.h"
#include "rendezvous.h"

#include <stdio.h>
#include <stdlib.h>

/* NCCL has no deadline, so programs count on none shorter than PyTorch's longest default. */
static const double default_timeout = 1800;

typedef struct settings {
  const char *backend;
  double timeout;
} settings_t;

static galop_status_t read_settings(settings_t *out) {
  const char *backend = getenv("GALOP_BACKEND"), *timeout = getenv("GALOP_TIMEOUT");
  *out = (settings_t){backend && *backend ? backend : "auto", default_timeout};
  char *end = "";
  if (timeout && *timeout)
    out->timeout = strtod(timeout, &end);
  if (*end || !(out->timeout > 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "GALOP_TIMEOUT is '%s', not a positive number of seconds",
                      timeout);
  return galop_comm_backend_check(out->backend);
}

static ncclConfig_t *config_of(const creation_t *creation) {
  return creation->config.head.size ? (ncclConfig_t *)&creation->config : NULL;
}

static galop_status_t prepare_strict_reductions(comm_t *comm) {
  DLTensor none = {NULL, comm->gpu.device, 1, GALOP_FLOAT32, .shape = (int64_t[]){0}};
  DLTensor rows = {NULL, comm->gpu.device, 2, GALOP_FLOAT32, .shape = (int64_t[]){1, 0}};
  GALOP_TRY(galop_reduce_rows(&none, &rows, GALOP_SUM, NULL)); /* which loads its kernel */
  galop_resource_t *plain;
  GALOP_TRY(galop_plain_resource_create(comm->gpu.device, &plain));
  galop_status_t status = galop_pool_create(plain, NULL, &comm->scratch);
  galop_release(plain);
  return status;
}

static galop_status_t connect_by_id(const creation_t *c) {
  comm_t *comm = c->made;
  settings_t settings;
  meeting_place_t place;
  GALOP_TRY(read_settings(&settings));
  GALOP_TRY(rendezvous_join(&c->id, c->rank, c->size, settings.timeout, &place));
  if (!place.is_one_host) {
    GALOP_TRY(real_open());
    if (strcmp(settings.backend, "strict") == 0)
      GALOP_TRY(prepare_strict_reductions(comm));
    return REAL(ncclCommInitRankConfig, &comm->theirs, c->size, place.id, c->rank, config_of(c));
  }
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(
      galop_bootstrap_create_token(c->rank, c->size, &place.token, settings.timeout, &bootstrap));
  galop_comm_options_t options = {
      .struct_size = sizeof options, .device = comm->gpu.device, .backend = settings.backend};
  galop_status_t status = galop_comm_create(bootstrap, &options, &comm->ours);
  galop_release(bootstrap);
  return status;
}

static galop_status_t connect_by_color(const creation_t *c) {
  comm_t none, *comm = c->made ? c->made : &none;
  if (c->parent->ours)
    return galop_comm_split(c->parent->ours, c->color, c->key, &comm->ours);
  return REAL(ncclCommSplit, c->parent->theirs, c->color, c->key, &comm->theirs, config_of(c));
}

static galop_status_t connect_the_rest(const creation_t *c) {
  const comm_t *parent = c->parent;
  if (parent->theirs)
    return REAL(ncclCommShrink, parent->theirs, c->excluded, c->excluded_count, &c->made->theirs,
                config_of(c), c->flags);
  bool is_excluded[GALOP_MAX_RANKS] = {0};
  int members[GALOP_MAX_RANKS], count = 0;
  for (int i = 0; i < c->excluded_count; i++)
    is_excluded[c->excluded[i]] = true;
  for (int rank = 0; rank < parent->size; rank++)
    if (!is_excluded[rank])
      members[count++] = rank;
  if (c->flags & NCCL_SHRINK_ABORT)
    galop_comm_abort(parent->ours, "a rank called ncclCommShrink");
  return galop_comm_subset(parent->ours, members, count, &c->made->ours);
}

static galop_status_t run(const creation_t *creation) {
  GALOP_TRY(creation->connect(creation));
  return creation->made ? comm_make_ready(creation->made) : GALOP_OK;
}

typedef struct task {
  const creation_t *creation;
  pthread_t thread;
  galop_status_t status;
  char message[MESSAGE_BYTES];
} task_t;

static void *run_task(void *context) {
  task_t *task = context;
  const creation_t *creation = task->creation;
  task->status = gpu_set_current(creation->made ? &creation->made->gpu : &creation->parent->gpu);
  if (task->status == GALOP_OK)
    task->status = run(creation);
  snprintf(task->message, sizeof task->message, "%s", galop_error_message());
  return NULL;
}

galop_status_t creations_run(const creation_t *creations, int count) {
  if (count <= 1)
    return count ? run(creations) : GALOP_OK;
  task_t *tasks = calloc((size_t)count, sizeof *tasks);
  if (!tasks)
    return FAIL_MEMORY();
  galop_status_t status = GALOP_OK;
  int started = 0;
  while (started < count && status == GALOP_OK) {
    task_t *task = &tasks[started];
    task->creation = &creations[started];
    if ((errno = pthread_create(&task->thread, NULL, run_task, task)) != 0)
      status = FAIL_ERRNO("cannot start a thread");
    else
      started++;
  }
  for (task_t *task = tasks; task < tasks + started; task++) {
    pthread_join(task->thread, NULL);
    if (status == GALOP_OK && task->status != GALOP_OK)
      status = GALOP_FAIL(task->status, "%s", task->message);
  }
  free(tasks);
  return status;
}

void creation_undo(const creation_t *creation) {
  if (creation->made && comm_withdraw(creation->made) == GALOP_OK) {
    comm_leave(creation->made);
    *creation->out = NULL;
  }
}

void creation_clear(const creation_t *creation) {
  comm_leave(creation->made);
  comm_leave(creation->parent);
  free(creation->excluded);
}

static galop_status_t hold_parent(creation_t *creation, comm_t *parent) {
  GALOP_TRY(comm_enter(parent));
  creation->parent = parent;
  return GALOP_OK;
}

/* Every call of ours ends before it returns, which a client that asked not to block accepts too. */
static galop_status_t copy_config(creation_t *creation, const ncclConfig_t *config) {
  if (!config)
    return GALOP_OK;
  if (config->size < sizeof *config || config->size > sizeof creation->config)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the config is not from NCCL_CONFIG_INITIALIZER");
  memcpy(&creation->config, config, config->size);
  creation->config.head.blocking = 1;
  return GALOP_OK;
}

/* On the parent's GPU, or else the current one. */
static galop_status_t give_handle(creation_t *creation) {
  const comm_t *parent = creation->parent;
  gpu_t current;
  if (!parent)
    GALOP_TRY(gpu_get_current(&current));
  GALOP_TRY(comm_new(parent ? &parent->gpu : &current, &creation->made));
  creation->made->references++;
  creation->made->scratch = parent ? galop_retain(parent->scratch) : NULL;
  *creation->out = creation->made;
  return GALOP_OK;
}

static galop_status_t plan_init(creation_t *creation, const ncclConfig_t *config) {
  if (creation->rank < 0 || creation->rank >= creation->size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a communicator of %d has no rank %d", creation->size,
                      creation->rank);
  GALOP_TRY(copy_config(creation, config));
  return give_handle(creation);
}

static ncclResult_t init(ncclComm_t *out, int size, const ncclUniqueId *id, int rank,
                         const ncclConfig_t *config) {
  REQUIRE(out);
  *out = NULL;
  creation_t creation = {connect_by_id, .out = out, .id = *id, .rank = rank, .size = size};
  return group_add_creation(plan_init(&creation, config), &creation);
}

EXPORT(ncclGetUniqueId, ncclUniqueId *out) {
  REQUIRE(out);
  return to_result(rendezvous_open(out));
}

EXPORT(ncclCommInitRank, ncclComm_t *out, int size, ncclUniqueId id, int rank) {
  return init(out, size, &id, rank, NULL);
}

EXPORT(ncclCommInitRankConfig, ncclComm_t *out, int size, ncclUniqueId id, int rank,
       ncclConfig_t *config) {
  return init(out, size, &id, rank, config);
}

/* Several ids spread the load of a large job's meeting. The first serves alone. */
EXPORT(ncclCommInitRankScalable, ncclComm_t *out, int size, int rank, int id_count,
       ncclUniqueId *ids, ncclConfig_t *config) {
  REQUIRE(ids && id_count > 0);
  if (rank > 0 && rank < id_count)
    rendezvous_cancel(&ids[rank]);
  return init(out, size, ids, rank, config);
}

static galop_status_t create_all(int size, const int *gpus, galop_comm_t **made, comm_t **out) {
  settings_t settings;
  gpu_t current;
  DLDevice devices[GALOP_MAX_HOST_RANKS];
  GALOP_TRY(gpu_get_current(&current));
  GALOP_TRY(read_settings(&settings));
  for (int rank = 0; rank < size; rank++)
    devices[rank] = (DLDevice){kDLCUDA, gpus ? gpus[rank] : rank};
  GALOP_TRY(galop_comm_create_all(size, devices, settings.backend, settings.timeout, made));
  for (int rank = 0; rank < size; rank++) {
    GALOP_TRY(comm_new(&(gpu_t){.device = devices[rank]}, &out[rank]));
    out[rank]->ours = galop_retain(made[rank]);
    GALOP_TRY(comm_make_ready(out[rank]));
  }
  return GALOP_OK;
}

EXPORT(ncclCommInitAll, ncclComm_t *out, int size, const int *gpus) {
  REQUIRE(out && size > 0 && size <= GALOP_MAX_HOST_RANKS);
  galop_comm_t *made[GALOP_MAX_HOST_RANKS] = {0};
  memset(out, 0, (size_t)size * sizeof(ncclComm_t));
  ncclResult_t result = to_result(create_all(size, gpus, made, out));
  for (int rank = 0; rank < size; rank++) {
    if (result != ncclSuccess)
      creation_undo(&(creation_t){.made = out[rank], .out = &out[rank]});
    galop_release(made[rank]);
  }
  return result;
}

static galop_status_t plan_split(creation_t *creation, comm_t *parent, const ncclConfig_t *config) {
  GALOP_TRY(hold_parent(creation, parent));
  GALOP_TRY(copy_config(creation, config));
  if (creation->color < NCCL_SPLIT_NOCOLOR)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%d is not a colour", creation->color);
  return creation->color == NCCL_SPLIT_NOCOLOR ? GALOP_OK : give_handle(creation);
}

EXPORT(ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *out, ncclConfig_t *config) {
  REQUIRE(out);
  *out = NULL;
  creation_t creation = {connect_by_color, .out = out, .color = color, .key = key};
  return group_add_creation(plan_split(&creation, comm, config), &creation);
}

static galop_status_t plan_shrink(creation_t *creation, comm_t *parent, const int *excluded,
                                  const ncclConfig_t *config) {
  GALOP_TRY(hold_parent(creation, parent));
  GALOP_TRY(copy_config(creation, config));
  creation->excluded = calloc((size_t)creation->excluded_count, sizeof *excluded);
  if (!creation->excluded)
    return FAIL_MEMORY();
  for (int i = 0; i < creation->excluded_count; i++) {
    if (excluded[i] < 0 || excluded[i] >= parent->size || excluded[i] == parent->rank)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "rank %d of %d cannot leave out rank %d", parent->rank,
                        parent->size, excluded[i]);
    creation->excluded[i] = excluded[i];
  }
  return give_handle(creation);
}

EXPORT(ncclCommShrink, ncclComm_t comm, int *excluded, int count, ncclComm_t *out,
       ncclConfig_t *config, int flags) {
  REQUIRE(out && excluded && count > 0);
  *out = NULL;
  creation_t creation = {connect_the_rest, .out = out, .excluded_count = count, .flags = flags};
  return group_add_creation(plan_shrink(&creation, comm, excluded, config), &creation);
}
