/* IPv4 addresses, in network byte order. */
#pragma once

#include "base/base.h"

#include <arpa/inet.h>

struct address_text {
    char text[INET_ADDRSTRLEN];
};

static inline struct address_text address_text(in_addr_t address)
{
    struct address_text result;
    inet_ntop(AF_INET, &address, result.text, sizeof result.text);
    return result;
}

static inline bool address_is_loopback(in_addr_t address)
{
    return ntohl(address) >> 24 == IN_LOOPBACKNET;
}
