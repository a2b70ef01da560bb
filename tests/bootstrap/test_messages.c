/* Messages that no rank of this build would send. A transport in memory hands them to the poller.
 */
#include "bootstrap/net_exchange.h"
#include "check.h"
#include "session/relay.h"

#include <string.h>

static message_t *pending;

static galop_status_t send_nowhere(transport_t *self, int to, message_t *message) {
  return GALOP_OK;
}

static galop_status_t give_pending(transport_t *self, message_t **out) {
  *out = pending;
  pending = NULL;
  return GALOP_OK;
}

static void close_nothing(transport_t *self) {}

static _Atomic uint64_t delivered;
static transport_t transport = {.size = 1,
                                .any_thread = true,
                                .delivered = &delivered,
                                .send = send_nowhere,
                                .receive = give_pending,
                                .close = close_nothing};

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
galop_status_t __wrap_mpi_open(const void *comm, int64_t timeout_ns, transport_t **out) {
  *out = &transport;
  return GALOP_OK;
}

/* Allocated at its exact size, so that AddressSanitizer sees any read past it. */
static void make_pending(uint32_t kind, const void *contents, size_t bytes) {
  assert_ok(message_create(kind, contents, bytes, &pending));
  pending->from = 0;
}

/* Whether the pending message breaks a new session's network. */
static bool is_refused(void) {
  relay_t *relay;
  assert_ok(relay_open_mpi(NULL, SECOND, &relay));
  assert_true(relay_poller(relay)->poll(relay_poller(relay)));
  const status_page_t *page = relay->network->page;
  bool refused = status_page_has_death(page) && strstr(page->death.message, "malformed message");
  galop_release(relay);
  return refused;
}

static bool refuses(uint32_t kind, const void *contents, size_t bytes) {
  make_pending(kind, contents, bytes);
  return is_refused();
}

TEST(each_kind_is_taken_at_its_own_size_alone) {
  static const char zeros[256];
  static const struct {
    uint32_t kind;
    size_t bytes;
  } kinds[] = {{MESSAGE_CREDIT, sizeof(uint64_t)}, {MESSAGE_ASK, 0},
               {MESSAGE_ANSWER, sizeof(answer_t)}, {MESSAGE_PROGRESS, sizeof(report_t)},
               {MESSAGE_CLOSE, sizeof(int64_t)},   {MESSAGE_STOPPED, 0}};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    assert_false(refuses(kinds[i].kind, zeros, kinds[i].bytes));
    assert_true(refuses(kinds[i].kind, zeros, kinds[i].bytes + 1));
    assert_true(!kinds[i].bytes || refuses(kinds[i].kind, zeros, kinds[i].bytes - 1));
  }
  assert_true(refuses(MESSAGE_ANSWER, &(answer_t){.awaited = 2}, sizeof(answer_t)));
  assert_true(refuses(MESSAGE_PROGRESS, &(report_t){.rank = 1}, sizeof(report_t)));
  assert_true(refuses(MESSAGE_COMMANDS, zeros, sizeof(command_t) - 1));
  assert_true(refuses(MESSAGE_HOST_COMMANDS, &(command_t){.position = RING_START + CACHE_LINE},
                      sizeof(command_t)));
  assert_true(refuses(MESSAGE_STOPPED + 1, NULL, 0));
  make_pending(MESSAGE_DATA, NULL, 0);
  pending->bytes--;
  assert_true(is_refused());
}

TEST(news_of_a_failure_needs_a_rank_a_status_and_a_whole_message) {
  failure_news_t news = {.position = 1, .status = GALOP_ERR_FUNCTION, .message = "no"};
  size_t head = offsetof(failure_news_t, message), whole = head + sizeof "no";
  assert_false(refuses(MESSAGE_FAILURE, &news, whole));
  assert_true(refuses(MESSAGE_FAILURE, &news, whole - 1));
  assert_true(refuses(MESSAGE_FAILURE, &news, head));
  news.rank = 1;
  assert_true(refuses(MESSAGE_FAILURE, &news, whole));
  news.rank = -1;
  assert_true(refuses(MESSAGE_FAILURE, &news, whole));
  news.position = 0;
  assert_false(refuses(MESSAGE_FAILURE, &news, whole));
  news.status = GALOP_OK;
  assert_true(refuses(MESSAGE_FAILURE, &news, whole));
}

TEST(a_gathering_refuses_data_that_is_shorter_than_its_stamp) {
  relay_t *relay;
  message_t *message;
  assert_ok(relay_open_mpi(NULL, SECOND, &relay));
  make_pending(MESSAGE_DATA, "x", 1);
  gathering_t gathering = {.channel = relay->bootstrap->channel};
  assert_fails(net_receive_stamped(relay->bootstrap, &gathering, 0, 1, &message), GALOP_ERR_FORMAT,
               "malformed");
  galop_release(relay);
}
