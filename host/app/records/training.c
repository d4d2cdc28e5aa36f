#include "app/records/training.h"

#include "app/io/console.h"
#include "app/io/units.h"
#include "app/records/saved.h"

#include <math.h>
#include <string.h>

static const char *const KEYS[] = {"computing_s", "communicating_s", "saving_s",
                                   "detecting_s", "repeating_s",     "starting_s"};

json_t *activities_to_json(const double *seconds)
{
    json_t *time = json_object();
    for (unsigned activity = 0; activity < ACTIVITIES; activity++)
        json_object_set_new(time, KEYS[activity], json_real(seconds[activity]));
    return time;
}

void summary_begin(json_t *report)
{
    json_object_update_new(report,
                           json_pack("{sn sn si si si so s[]}", "params_hash", "loss", "restarts",
                                     0, "shrinks", 0, "checkpoints", 0, "time",
                                     activities_to_json((double[ACTIVITIES]){0}), "failures"));
}

void summary_add_attempt(json_t *report, json_t *attempt)
{
    json_t *time = json_object_get(report, "time");
    const char *key;
    json_t *value;
    json_object_foreach(attempt, key, value) {
        json_t *so_far = json_object_get(report, key);
        if (strcmp(key, "failures") == 0)
            json_array_extend(so_far, value);
        else if (strcmp(key, "checkpoints") == 0 || strcmp(key, "shrinks") == 0)
            json_integer_set(so_far, json_integer_value(so_far) + json_integer_value(value));
        else if (strcmp(key, "time") != 0)
            json_object_set(report, key, value);
    }
    json_object_foreach(time, key, value)
        json_real_set(value,
                      json_real_value(value) + number_of(json_object_get(attempt, "time"), key));
}

void summary_end(json_t *report, double total_s)
{
    json_t *time = json_object_get(report, "time");
    double rest_s = total_s;
    for (unsigned activity = 0; activity < ACTIVITIES; activity++)
        rest_s -= number_of(time, KEYS[activity]);
    double useful_s = number_of(time, KEYS[COMPUTING]) + number_of(time, KEYS[COMMUNICATING]);
    json_object_update_new(time, json_pack("{sf sf sf}", KEYS[ACTIVITIES], fmax(rest_s, 0),
                                           "total_s", total_s, "lost", 1 - useful_s / total_s));
}

void summary_print(const json_t *report, FILE *stream)
{
    const json_t *time = json_object_get(report, "time");
    char text[1024] = "";
    if (!*text_of(report, "params_hash")) {
        report_print_table(report, stream);
        return;
    }
    text_append(text, sizeof text,
                "Trained %s of %s parameters to step %.0f, with %s on %s\n\nworld        %.0f\n"
                "loss         %.6g, from %.6g\nparams_hash  %s\n"
                "restarts     %.0f\nshrinks      %.0f\ncheckpoints  %.0f\n\n",
                format_bytes(saved_count(report, "bytes")).text, text_of(report, "dtype"),
                number_of(report, "steps"), text_of(report, "engine"), text_of(report, "device"),
                number_of(report, "world"), number_of(report, "loss"),
                number_of(report, "first_loss"), text_of(report, "params_hash"),
                number_of(report, "restarts"), number_of(report, "shrinks"),
                number_of(report, "checkpoints"));
    for (size_t i = 0; i < LENGTH(KEYS); i++)
        text_append(text, sizeof text, "%-14.*s%10s %5.1f%%\n", (int)strlen(KEYS[i]) - 2, KEYS[i],
                    format_seconds(number_of(time, KEYS[i])).text,
                    100 * number_of(time, KEYS[i]) / number_of(time, "total_s"));
    console_put(stream, text);
}
