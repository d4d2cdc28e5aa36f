#include "app/config/hosts.h"

#include "app/io/files.h"
#include "app/io/units.h"
#include "app/records/fields.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\f\v"

enum { DEFAULT_RANKS = 5 };

const char *place_host(const struct place *place)
{
    const char *at = strrchr(place->login, '@');
    return at ? at + 1 : place->login;
}

const char *place_name(const struct place *place)
{
    return *place->login ? place_host(place) : "this machine";
}

/* A login becomes an argument of ssh, which may pass it to a shell. So it must not look like an
 * option, or hold any character that is special to a shell. */
static thorring_status set_login(struct place *place, const char *word, struct error *error)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@+";
    COPY_TEXT(place->login, word);
    const char *host = place_host(place);
    if (strspn(place->login, allowed) != strlen(word) || *word == '-' || *word == '@' ||
        *host == '-' || !*host)
        return INVALID("'%.100s' is not [USER@]HOST", word);
    return THORRING_OK;
}

static thorring_status add_ranks(struct hosts *hosts, const struct place *place, uint64_t slots,
                                 unsigned wanted, struct error *error)
{
    for (; slots > 0 && (wanted == 0 || hosts->count < wanted); slots--) {
        if (hosts->count == THORRING_MAX_RANKS)
            return INVALID("the slots add up to more than the limit of %d ranks",
                           THORRING_MAX_RANKS);
        hosts->places[hosts->count++] = *place;
    }
    return THORRING_OK;
}

/* Cuts the next KEY or KEY=VALUE off `*rest`, and returns the key, or NULL at the end of the line.
 * As in Open MPI's hostfiles, there may be blanks around the '='. */
static char *next_field(char **rest, char **value)
{
    char *key = *rest + strspn(*rest, BLANKS);
    char *end = key + strcspn(key, BLANKS "=");
    char *after = end + strspn(end, BLANKS);
    *value = NULL;
    if (*after == '=') {
        *value = after + 1 + strspn(after + 1, BLANKS);
        after = *value + strcspn(*value, BLANKS);
        if (*after)
            *after++ = '\0';
    }
    *end = '\0';
    *rest = after;
    return *key || *value ? key : NULL;
}

static thorring_status parse_line(char *line, unsigned wanted, struct hosts *hosts,
                                  struct error *error)
{
    line[strcspn(line, "#")] = '\0';
    char *value;
    char *login = next_field(&line, &value);
    if (!login)
        return THORRING_OK;
    if (value)
        return INVALID("a line must start with the host's name");
    struct place place = {"", ""};
    uint64_t slots = 1;
    bool is_spare = false;
    TRY(set_login(&place, login, error));
    for (const char *key; (key = next_field(&line, &value));) {
        if (value && strcmp(key, "slots") == 0) {
            if (!parse_count(value, &slots))
                return INVALID("slots=%.40s is not a whole number", value);
        } else if (value && strcmp(key, "lanes") == 0) {
            if (!*value || strlen(value) >= sizeof place.lanes)
                return INVALID("lanes= takes 1 to %zu characters", sizeof place.lanes - 1);
            COPY_TEXT(place.lanes, value);
        } else if (!value && strcmp(key, "spare") == 0) {
            is_spare = true;
        } else if (!value || (strcmp(key, "max_slots") != 0 && strcmp(key, "max-slots") != 0)) {
            return INVALID(
                "unexpected '%.100s'; a line is [USER@]HOST [slots=N] [lanes=A,B] [spare]", key);
        }
    }
    for (; is_spare && slots > 0 && hosts->spare_count < LENGTH(hosts->spares); slots--)
        hosts->spares[hosts->spare_count++] = place;
    return is_spare ? THORRING_OK : add_ranks(hosts, &place, slots, wanted, error);
}

thorring_status hosts_parse(char *text, const char *name, unsigned wanted, struct hosts *hosts,
                            struct error *error)
{
    for (unsigned number = 1; *text; number++) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        if (parse_line(line, wanted, hosts, error) != THORRING_OK)
            return INVALID("%s, line %u: %s", name, number, error->message);
    }
    return hosts->count > 0 ? THORRING_OK : INVALID("%s names no host", name);
}

static thorring_status parse_list(char *list, unsigned wanted, struct hosts *hosts,
                                  struct error *error)
{
    char *rest;
    for (char *login = strtok_r(list, ", ", &rest); login; login = strtok_r(NULL, ", ", &rest)) {
        struct place place = {"", ""};
        if (set_login(&place, login, error) || add_ranks(hosts, &place, 1, wanted, error))
            return INVALID("--hosts: %s", error->message);
    }
    return hosts->count > 0 ? THORRING_OK : INVALID("--hosts names no host");
}

thorring_status hosts_read(const struct launch_options *options, struct hosts *hosts,
                           struct error *error)
{
    unsigned wanted = options->ranks;
    if (!launch_is_remote(options))
        return add_ranks(hosts, &(struct place){"", ""}, wanted ? wanted : DEFAULT_RANKS, 0, error);
    char *text = NULL;
    if (options->hostfile)
        TRY(read_text_file(options->hostfile, MAX_HOSTFILE_BYTES, &text, error));
    else
        text = text_copy(options->hosts);
    thorring_status status = options->hostfile
                                 ? hosts_parse(text, options->hostfile, wanted, hosts, error)
                                 : parse_list(text, wanted, hosts, error);
    free(text);
    if (status == THORRING_OK && hosts->count < wanted)
        return INVALID("%u ranks were asked for, but the hosts have %u slots", wanted,
                       hosts->count);
    return status;
}
