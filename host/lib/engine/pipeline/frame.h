/* What travels on a data socket. Both supported processors are little-endian, so these structures
 * are their own encoding. */
#pragma once

#include "lib/common/signature.h"

enum frame_encoding {
    ENCODING_RAW,       /* the segment follows the frame */
    ENCODING_PEER_SLOT, /* the segment is already in the receiver's GPU slot */
    ENCODING_PACKED     /* its tiles' lengths follow, and then their packed bytes */
};

struct frame {
    uint64_t epoch;
    uint64_t call;
    struct signature signature;
    uint32_t exchange; /* which transfer of its flow */
    uint32_t encoding;
    uint64_t segment; /* within the exchange */
    uint32_t raw_bytes;
    uint32_t wire_bytes;
};

/* From receiver to sender, on the peer path alone: there a segment is written straight into the
 * receiver's slot, so TCP's own flow control cannot hold it back. */
struct credit {
    uint64_t call;
    uint64_t limit;     /* segments below this number may be sent */
    uint32_t use_slots; /* 0 when this call's output is host memory */
    uint32_t skew;      /* the output's address within a pack */
};

_Static_assert(sizeof(struct frame) == 56 && sizeof(struct credit) == 24, "no padding");
