#include "transport/ucx.h"

#include "base/error.h"
#include "base/standard_streams.h"
#include "module/plugin.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

static galop_status_t call_plugin(const char *name, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  galop_module_t *plugin;
  galop_status_t status = galop_plugin_load("ucx", &plugin);
  if (status == GALOP_ERR_UNAVAILABLE)
    return GALOP_FAIL(status, "this build has no UCX plug-in: install libucx-dev or the wheel "
                              "libucx-cu13, and build again");
  GALOP_TRY(status);
  galop_release(plugin);
  return plugin_call("ucx", name, args, count, result);
}

galop_status_t ucx_check(void) {
  galop_value_t version = galop_none();
  GALOP_TRY(call_plugin("check", NULL, 0, &version));
  galop_value_clear(&version);
  return GALOP_OK;
}

static bool has_address(const struct ifaddrs *interface, const struct sockaddr *address) {
  const struct sockaddr *own = interface->ifa_addr;
  if (!own || own->sa_family != address->sa_family)
    return false;
  if (own->sa_family == AF_INET6)
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)own)->sin6_addr,
                              &((const struct sockaddr_in6 *)address)->sin6_addr);
  in_addr_t wanted = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
  return ((const struct sockaddr_in *)own)->sin_addr.s_addr == wanted ||
         ((interface->ifa_flags & IFF_LOOPBACK) && ntohl(wanted) >> 24 == IN_LOOPBACKNET);
}

static galop_status_t find_interface(const struct sockaddr *address, char name[IF_NAMESIZE]) {
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0)
    return FAIL_ERRNO("cannot list the network interfaces");
  for (const struct ifaddrs *each = all; each && !*name; each = each->ifa_next)
    if (has_address(each, address))
      text_append(name, IF_NAMESIZE, "%s", each->ifa_name);
  freeifaddrs(all);
  return *name ? GALOP_OK
               : GALOP_FAIL(GALOP_ERR_NOT_FOUND, "no network interface has this host's address: "
                                                 "name one in UCX_NET_DEVICES");
}

/* Connecting a datagram socket only asks for the route, and sends nothing. */
static bool find_route(const void *to, socklen_t bytes, struct sockaddr_storage *local) {
  int fd = socket(((const struct sockaddr *)to)->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  bool found = fd >= 0 && connect(fd, to, bytes) == 0 &&
               getsockname(fd, (struct sockaddr *)local, &(socklen_t){sizeof *local}) == 0;
  if (fd >= 0)
    close(fd);
  return found;
}

galop_status_t ucx_find_own_address(struct sockaddr_storage *out) {
  memset(out, 0, sizeof *out);
  if (getenv("UCX_NET_DEVICES"))
    return GALOP_OK;
  const char *master = getenv("MASTER_ADDR");
  if (!master || !*master)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the ranks are on several hosts, and nothing says which network joins them: "
                      "set UCX_NET_DEVICES to its interface, or MASTER_ADDR to a host on it");
  struct addrinfo *all;
  int error = getaddrinfo(master, "9", &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &all);
  if (error)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "MASTER_ADDR is '%s': %s", master, gai_strerror(error));
  const struct addrinfo *each = all;
  while (each && !find_route(each->ai_addr, each->ai_addrlen, out))
    each = each->ai_next;
  galop_status_t status = each ? GALOP_OK : FAIL_ERRNO("no route leads to MASTER_ADDR, %s", master);
  freeaddrinfo(all);
  return status;
}

static bool is_loopback(const struct sockaddr_storage *address) {
  if (address->ss_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
  return address->ss_family == AF_INET &&
         ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

void ucx_leave_loopback(struct sockaddr_storage *own, const struct sockaddr_storage *all,
                        int count) {
  for (int rank = 0; rank < count && is_loopback(own); rank++)
    if (all[rank].ss_family != AF_UNSPEC && !is_loopback(&all[rank]))
      find_route(&all[rank], sizeof *all, own);
}

galop_status_t ucx_open(const struct sockaddr *local, transport_t **out) {
  char interface[IF_NAMESIZE] = "";
  standard_streams_reserve();
  if (!getenv("UCX_NET_DEVICES"))
    GALOP_TRY(find_interface(local, interface));
  galop_value_t result, args[] = {galop_string(interface), galop_string(GALOP_VERSION)};
  GALOP_TRY(call_plugin("open", args, LENGTH(args), &result));
  *out = result.as.pointer;
  return GALOP_OK;
}
