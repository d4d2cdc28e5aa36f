/* Makes the data connections. A rank dials its peers one after another, and accepts their
 * connections meanwhile. It tries every plausible lane to a peer at once, because only trying shows
 * how the hosts are cabled, and keeps the fastest lanes that connect. */
#pragma once

#include "lib/bootstrap/rendezvous.h"
#include "lib/common/failure.h"
#include "lib/common/notes.h"
#include "lib/transport/link.h"

/* Collective. Connects this rank to the ranks that its engine needs, and gives up early if
 * `failure` is raised. Call links_close() afterwards, even if this fails. */
thorring_status links_connect(struct links *links, struct rendezvous *rendezvous,
                              struct failure *failure, struct notes *notes, struct error *error);
