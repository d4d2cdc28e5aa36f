/* The calls of thorring_tools.h that look at a host's interfaces and its NCCL. */
#include "lib/engine/nccl/api.h"
#include "lib/tools/tools.h"
#include "lib/transport/pairing.h"

#include <dlfcn.h>
#include <string.h>

_Static_assert(THORRING_MAX_INTERFACES == MAX_INTERFACES, "the lists are copied into each other");

thorring_status thorring_list_interfaces(const char *lanes, thorring_interfaces *interfaces)
{
    if (!interfaces || interfaces->struct_bytes < sizeof *interfaces)
        return refuse_argument("the list is NULL, or its struct_bytes is not set");
    struct interfaces found = {0};
    struct error error;
    thorring_status status =
        interfaces_find(lanes && strcmp(lanes, "auto") != 0 ? lanes : "", &found, &error);
    interfaces->count = (int)found.count;
    for (unsigned i = 0; i < found.count; i++) {
        const struct interface *from = &found.list[i];
        interfaces->list[i] = (thorring_interface){"", from->address, from->netmask,
                                                   from->speed_mbps, (int)from->is_lane};
        COPY_TEXT(interfaces->list[i].name, from->name);
    }
    return status ? error_publish(&error, NULL) : THORRING_OK;
}

static bool import_list(const thorring_interfaces *given, struct interfaces *interfaces)
{
    if (!given || given->struct_bytes < sizeof *given || (unsigned)given->count > MAX_INTERFACES)
        return false;
    *interfaces = (struct interfaces){.count = (uint32_t)given->count};
    for (unsigned i = 0; i < interfaces->count; i++) {
        const thorring_interface *from = &given->list[i];
        interfaces->list[i] =
            (struct interface){"", from->address, from->netmask, from->speed_mbps, !!from->allowed};
        COPY_TEXT(interfaces->list[i].name, from->name);
    }
    return true;
}

thorring_status thorring_pair_interfaces(const thorring_interfaces *from,
                                         const thorring_interfaces *to, int *lane_count,
                                         uint32_t *speed_mbps)
{
    struct interfaces ours;
    struct interfaces theirs;
    if (!import_list(from, &ours) || !import_list(to, &theirs) || !lane_count || !speed_mbps)
        return refuse_argument("an argument is NULL, or a list has a wrong struct_bytes or count");
    struct pairing pairings[MAX_INTERFACES];
    const unsigned count = pair_across_hosts(&ours, &theirs, NULL, pairings);
    *lane_count = 0;
    *speed_mbps = 0;
    for (unsigned i = 0; i < count; i++)
        *speed_mbps = (uint32_t)max_u64(*speed_mbps, pairings[i].speed_mbps);
    for (unsigned i = 0; i < count; i++)
        *lane_count += pairings[i].speed_mbps == *speed_mbps;
    return THORRING_OK;
}

thorring_status thorring_find_nccl(const char **file)
{
    if (!file)
        return refuse_argument("the pointer for the file's name is NULL");
    struct nccl_api api;
    struct error error;
    if (nccl_load(&api, &error) != THORRING_OK)
        return error_publish(&error, NULL);
    Dl_info library = {.dli_fname = ""};
    dladdr((void *)api.get_version, &library);
    *file = library.dli_fname;
    return THORRING_OK;
}
