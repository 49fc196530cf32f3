#include "bootstrap/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const uint8_t mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

static bool is_ipv4(const fy_netif_t *netif)
{
    return memcmp(netif->address, mapped_prefix, sizeof mapped_prefix) == 0;
}

static void copy_address(const struct sockaddr *from, int family, uint8_t address[16])
{
    if (family == AF_INET6) {
        memcpy(address, &((const struct sockaddr_in6 *)from)->sin6_addr, 16);
        return;
    }
    memcpy(address, mapped_prefix, sizeof mapped_prefix);
    memcpy(address + sizeof mapped_prefix, &((const struct sockaddr_in *)from)->sin_addr, 4);
}

static uint8_t prefix_of(const struct ifaddrs *entry, int family)
{
    uint8_t mask[16];
    int bits = family == AF_INET ? 96 : 0;
    if (!entry->ifa_netmask)
        return 128;
    copy_address(entry->ifa_netmask, family, mask);
    for (int i = bits / 8; i < 16; i++)
        bits += __builtin_popcount(mask[i]);
    return (uint8_t)bits;
}

/* Reads the first line of a small file. */
static bool read_line(const char *path, char *line, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t got = read(fd, line, capacity - 1);
    close(fd);
    line[got > 0 ? got : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return got > 0;
}

static bool exists(const char *interface, const char *pattern)
{
    char path[128];
    glob_t found = {0};
    snprintf(path, sizeof path, "/sys/class/net/%s/%s", interface, pattern);
    int result = glob(path, GLOB_NOSORT, NULL, &found);
    globfree(&found);
    return result == 0;
}

static fy_netif_kind_t kind_of(const struct ifaddrs *entry)
{
    if (exists(entry->ifa_name, "bridge"))
        return exists(entry->ifa_name, "brif/*") ? FY_NETIF_DOUBTFUL : FY_NETIF_DEAD_END;
    return entry->ifa_flags & IFF_NOARP ? FY_NETIF_DOUBTFUL : FY_NETIF_PLAIN;
}

static void note_netif(fy_network_t *network, const struct ifaddrs *entry, int family)
{
    const unsigned active = IFF_UP | IFF_RUNNING;
    const struct sockaddr *address = entry->ifa_addr;
    if (!address || address->sa_family != family || (entry->ifa_flags & active) != active)
        return;
    if (entry->ifa_flags & IFF_LOOPBACK) {
        network->has_loopback = 1;
        return;
    }
    /* A name with a colon is an alias, which UCX does not list. */
    if (strchr(entry->ifa_name, ':') || network->netif_count == FY_NETIFS_MAX ||
        (family == AF_INET6 &&
         IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr)))
        return;
    for (uint32_t i = 0; i < network->netif_count; i++)
        if (strcmp(network->netifs[i].name, entry->ifa_name) == 0)
            return;
    fy_netif_t *netif = &network->netifs[network->netif_count++];
    snprintf(netif->name, sizeof netif->name, "%s", entry->ifa_name);
    copy_address(address, family, netif->address);
    netif->prefix = prefix_of(entry, family);
    netif->kind = (uint8_t)kind_of(entry);
}

static void name_stack(fy_network_t *network)
{
    char kernel[HOST_NAME_MAX + 1] = "";
    struct stat space = {0};
    if (!read_line("/proc/sys/kernel/random/boot_id", kernel, sizeof kernel))
        gethostname(kernel, sizeof kernel - 1);
    stat("/proc/thread-self/ns/net", &space);
    snprintf(network->stack, sizeof network->stack, "%s %llu", kernel,
             (unsigned long long)space.st_ino);
}

ferry_status_t fy_network_survey(fy_network_t *network)
{
    struct ifaddrs *entries;
    memset(network, 0, sizeof *network);
    if (getifaddrs(&entries) != 0)
        return fy_fail_errno(FERRY_ERR_TRANSPORT, errno, "listing the network interfaces");
    /* Like UCX, take an interface's first IPv4 address, and IPv6 only where it has none. */
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        note_netif(network, entry, AF_INET);
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        note_netif(network, entry, AF_INET6);
    freeifaddrs(entries);
    name_stack(network);
    return FERRY_OK;
}

/* Connecting a datagram socket only consults the routing table. */
int fy_network_route(const fy_network_t *network, const fy_netif_t *remote)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } end = {.six = {.sin6_port = htons(9)}};
    socklen_t length = sizeof end;
    uint8_t source[16];
    int family = is_ipv4(remote) ? AF_INET : AF_INET6;
    end.any.sa_family = (sa_family_t)family;
    if (family == AF_INET)
        memcpy(&end.four.sin_addr, remote->address + sizeof mapped_prefix, 4);
    else
        memcpy(&end.six.sin6_addr, remote->address, 16);

    int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    bool routed = connect(fd, &end.any, length) == 0 && getsockname(fd, &end.any, &length) == 0;
    close(fd);
    copy_address(&end.any, family, source);
    for (uint32_t i = 0; routed && i < network->netif_count; i++)
        if (memcmp(network->netifs[i].address, source, sizeof source) == 0)
            return (int)i;
    return -1;
}

void fy_network_add_netif(fy_text_t *text, const fy_netif_t *netif)
{
    char address[INET6_ADDRSTRLEN] = "";
    if (is_ipv4(netif))
        inet_ntop(AF_INET, netif->address + sizeof mapped_prefix, address, sizeof address);
    else
        inet_ntop(AF_INET6, netif->address, address, sizeof address);
    fy_text_add(text, "%s %s", netif->name, address);
}

void fy_network_add_name(fy_text_t *list, const char *name)
{
    if (list->length + strlen(name) + 1 < list->capacity)
        fy_text_add(list, "%s%s", list->length ? "," : "", name);
}

void fy_network_add_rdma(fy_text_t *list, const char *folder)
{
    char pattern[PATH_MAX];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/*/ports/*/state", folder);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; i < count; i++) {
        char state[32];
        char device[64];
        char port[8];
        char name[sizeof device + sizeof port];
        if (!read_line(found.gl_pathv[i], state, sizeof state) || !strstr(state, " ACTIVE") ||
            sscanf(found.gl_pathv[i] + strlen(folder), "/%63[^/]/ports/%7[0-9]", device, port) != 2)
            continue;
        snprintf(name, sizeof name, "%s:%s", device, port);
        fy_network_add_name(list, name);
    }
    globfree(&found);
}
