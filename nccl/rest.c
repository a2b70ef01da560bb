/* The rest of what clients import. A program would not load if any were missing. */
#include "comm.h"
#include "error.h"

EXPORT(ncclGetVersion, int *out) {
  REQUIRE(out);
  *out = NCCL_VERSION;
  return ncclSuccess;
}

/* NCCL_DEBUG is read at each use. */
EXPORT_AS(void, ncclResetDebugInit, void) {}

/* Galop has none of NCCL's parameters. */
EXPORT_AS(void, ncclParamDumpAll, void) {}

EXPORT_AS(ncclTeam_t, ncclTeamWorld, ncclComm_t comm) {
  if (to_result(comm_enter(comm)) != ncclSuccess)
    return (ncclTeam_t){0};
  ncclTeam_t team = {comm->size, comm->rank, 1};
  comm_leave(comm);
  return team;
}

/* The ranks whose memory the program's kernels can address, which is this one alone. */
EXPORT_AS(ncclTeam_t, ncclTeamLsa, ncclComm_t comm) {
  return (ncclTeam_t){1, 0, 1};
}

/* One rank from each of those teams. */
EXPORT_AS(ncclTeam_t, ncclTeamRail, ncclComm_t comm) {
  return ncclTeamWorld(comm);
}

/* A function that reads no argument can be called with any. */
#define REFUSE(name)                                                                               \
  EXPORT(name, void) {                                                                             \
    return to_result(GALOP_FAIL(GALOP_ERR_UNAVAILABLE, #name " is not supported"));                \
  }

/* The device API, which is compiled into its users' kernels, and one-sided calls on windows. */
REFUSE(ncclDevCommCreate)
REFUSE(ncclDevCommDestroy)
REFUSE(ncclCommQueryProperties)
REFUSE(ncclWinGetUserPtr)
REFUSE(ncclGetPeerDevicePointer)
REFUSE(ncclGetLsaDevicePointer)
REFUSE(ncclGetMultimemDevicePointer)
REFUSE(ncclGetLsaMultimemDevicePointer)
REFUSE(ncclGetPeerDeviceLeInfo)
REFUSE(ncclGetMultimemDeviceLeInfo)
REFUSE(ncclGetCftDeviceLeInfo)
REFUSE(ncclLsaBarrierCreateRequirement)
REFUSE(ncclGinBarrierCreateRequirement)
REFUSE(ncclLLA2ACreateRequirement)
REFUSE(ncclPutSignal)
REFUSE(ncclSignal)
REFUSE(ncclWaitSignal)

REFUSE(ncclCommGetUniqueId)
REFUSE(ncclCommGrow)
REFUSE(ncclCommSuspend)
REFUSE(ncclCommResume)
REFUSE(ncclCommMemStats)
REFUSE(ncclSetEncryption)

REFUSE(ncclParamBind)
REFUSE(ncclParamGet)
REFUSE(ncclParamGetAllParameterKeys)
REFUSE(ncclParamGetParameter)
REFUSE(ncclParamGetStr)
REFUSE(ncclParamGetI8)
REFUSE(ncclParamGetI16)
REFUSE(ncclParamGetI32)
REFUSE(ncclParamGetI64)
REFUSE(ncclParamGetU8)
REFUSE(ncclParamGetU16)
REFUSE(ncclParamGetU32)
REFUSE(ncclParamGetU64)
