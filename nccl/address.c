#include "address.h"

#include "error.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>

/* `list` has prefixes between commas. "^" before it negates it, and "=" makes them whole names. */
static bool matches(const char *list, const char *name) {
  bool is_negated = *list == '^';
  list += is_negated;
  bool is_exact = *list == '=';
  for (list += is_exact; *list; list += strspn(list, ",")) {
    size_t length = strcspn(list, ",");
    if (length && strncmp(name, list, length) == 0 && !(is_exact && name[length]))
      return !is_negated;
    list += length;
  }
  return is_negated;
}

static bool find(const struct ifaddrs *interfaces, const char *list, address_t *out) {
  for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
    if (!each->ifa_addr || !(each->ifa_flags & IFF_RUNNING) || !matches(list, each->ifa_name))
      continue;
    int family = each->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6)
      continue;
    memcpy(out, each->ifa_addr, family == AF_INET ? sizeof out->v4 : sizeof out->v6);
    if (family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&out->v6.sin6_addr))
      return true;
  }
  return false;
}

galop_status_t address_of_this_host(address_t *out) {
  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) != 0)
    return FAIL_ERRNO("cannot list the network interfaces");
  const char *chosen = getenv("NCCL_SOCKET_IFNAME");
  bool is_chosen = chosen && *chosen;
  bool found = is_chosen
                   ? find(interfaces, chosen, out)
                   : find(interfaces, "ib", out) || find(interfaces, "^docker,lo,virbr", out) ||
                         find(interfaces, "lo", out);
  freeifaddrs(interfaces);
  if (!found)
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "no network interface is up%s%s",
                      is_chosen ? " that fits NCCL_SOCKET_IFNAME=" : "", is_chosen ? chosen : "");
  return GALOP_OK;
}

address_name_t address_name(const address_t *address) {
  address_name_t name = {"?"};
  int cause = errno;
  getnameinfo(&address->any, sizeof *address, name.text, sizeof name.text, NULL, 0, NI_NUMERICHOST);
  errno = cause;
  return name;
}
