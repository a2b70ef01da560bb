/* A round in two kernels, with a gate between them. The first puts a chunk of each span in this
 * rank's stage, and the second fetches those of the peers. */
#pragma once

#include "exchange.cuh"
#include "gates.cuh"

INLINE char *staged_for(const exchange_t &e, const Round &round, int owner, int reader) {
  return e.stages[owner] +
         (round.set() * e.stage_bytes + (e.multicast ? 0 : reader * e.chunk_bytes));
}

/* The whole warp calls it. Each rank sends its header and then looks for the others', so the last
 * to do so sees them all, and opens every gate. */
INLINE void arrive(const team_t &team, Header &header, const Round &round) {
  volatile report_t *report = team.report;
  bool speaks_for_peer = header.is_peer && header.word == 0;
  if (speaks_for_peer)
    report->gate_awaits[header.rank] = true;
  __threadfence_system();
  __syncwarp();
  header.send(round);
  __syncwarp();
  __threadfence_system();
  __syncwarp();
  bool has_arrived = !header.is_peer || header.has_arrived(round);
  if (speaks_for_peer)
    report_of(team, header.rank)->gate_awaits[team.rank] = false;
  if (speaks_for_peer && has_arrived)
    report->gate_awaits[header.rank] = false;
  if (__all_sync(~0u, has_arrived) && header.word == 0 && header.rank < team.size)
    report_of(team, header.rank)->gate = 1;
}

INLINE void stage_chunk(const exchange_t &e) {
  const team_t &team = e.team;
  Round round(team);
  Header header(team, HEADER_COUNTS);
  bool failed = __syncthreads_or(!round.begin());
  for (int peer = 0; !failed && peer < (e.multicast ? 1 : team.size - 1); peer++)
    copy_share(staged_for(e, round, team.rank, rank_of_peer(team, peer)), e.to[peer] + e.done,
               piece_of(e.to_bytes[peer], e.done, e.chunk_bytes), grid_thread(),
               gridDim.x * blockDim.x);
  if (!is_last_to_finish(team, failed))
    return;
  if (threadIdx.x == 0)
    approach_gate(team, !failed);
  if (is_header_warp() && !failed)
    arrive(team, header, round);
}

INLINE void collect_staged_chunk(const exchange_t &e) {
  const team_t &team = e.team;
  Round round(team);
  Header header(team, HEADER_COUNTS);
  if (grid_thread() < CUDA_MAX_RANKS)
    report_of(team, team.rank)->gate_awaits[grid_thread()] = false;
  bool is_well = __syncthreads_and(round.begin());
  if (round.conclude(is_well && (!is_header_warp() || header.receive<ACQUIRING>(round))))
    collect_chunk(e, e.done, [&](int rank) { return staged_for(e, round, rank, team.rank); });
  else
    abandon_spans(e, e.done + grid_thread() * VECTOR_BYTES, gridDim.x * blockDim.x * VECTOR_BYTES,
                  e.done + e.chunk_bytes);
}
