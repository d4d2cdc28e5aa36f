/* The report, as one page. */
#include "app/io/console.h"
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/render/page/markup.h"
#include "app/render/page/plots.h"
#include "app/render/page/sections.h"
#include "app/render/render.h"

#include <string.h>

static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<style>\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:1200px;"
    "margin:2em auto;padding:0 1em}\n"
    "h1{font-size:1.6em;overflow-wrap:anywhere}h3{font-size:1em;margin:1.2em 0 .3em}\n"
    "h2{font-size:1.2em;margin:1.8em 0 .5em;border-bottom:1px solid #d0d7de}\n"
    "svg{display:block;width:100%;height:auto;max-width:1060px}body>svg{margin:1.5em "
    "0}.scroll{overflow-x:auto}\n"
    "table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:3px 6px;text-align:left;white-space:nowrap;border-bottom:1px solid #eaeef2}\n"
    "th,dt,.key{color:#57606a}.number{text-align:right}.wraps{white-space:normal}\n"
    ".wraps span{white-space:nowrap}.key{font-size:13px;margin:.3em 0}\n"
    ".notice{padding:.6em 1em;background:#eef5fb;border-left:4px solid #0072b2;"
    "white-space:pre-wrap;overflow-wrap:anywhere}\n"
    ".tag{font-size:12px;padding:1px 6px;border-radius:9px;white-space:nowrap}\n"
    ".tag,.caution{background:#fff3cd;border-color:#e69f00}\n"
    ".bad{background:#fde4e2;border-color:#c9302c}.good{background:#dcf5e3}\n"
    "details{border:1px solid #d0d7de;border-radius:6px;padding:.4em 1em;margin:.5em 0}\n"
    "summary{cursor:pointer;font-weight:600}\n"
    "dl{display:grid;grid-template-columns:fit-content(40%) 1fr;gap:2px 2em;font-size:13px}\n"
    "dd{margin:0;white-space:pre-wrap;overflow-wrap:anywhere}\n"
    "i{display:inline-block;width:11px;height:11px;margin:0 4px 0 8px}\n"
    ".bars{width:480px;min-width:160px}.short{width:160px}.bars i{margin:0}\n"
    ".scatter,.wire{fill:#0072b2;background:#0072b2}.gather,.adding{fill:#009e73;"
    "background:#009e73}\n"
    ".whole{fill:#6a3d9a;background:#6a3d9a}.stall{fill:#e8837e;background:#e8837e}\n"
    ".waiting{background:#b1b8c0}.copying{background:#e69f00}\n"
    ".timeline text{font-size:11px;fill:#57606a}.timeline path{stroke:#e4e4e4}\n"
    ".timeline .blamed{fill:#c9302c;font-weight:700}\n</style>\n";

static void put_title(const json_t *report, FILE *stream)
{
    fputs("thorring ", stream);
    markup_text(*text_of(report, "command") ? text_of(report, "command") : "report", stream);
    fputs(*text_of(report, "label") ? ": " : "", stream);
    markup_text(text_of(report, "label"), stream);
}

static void put_devices(const json_t *report, FILE *stream)
{
    const json_t *first = json_array_get(json_object_get(report, "results"), 0);
    const char *devices = plot_devices(report);
    if (!first) {
        const char *asked = text_of(json_object_get(report, "settings"), "device");
        fputs("<p class=\"notice caution\">No result records the device", stream);
        fputs(*asked ? "; the setting was " : "", stream);
        markup_text(asked, stream);
        fputs(".</p>\n", stream);
        return;
    }
    fprintf(stream, "<p class=\"notice%s\"><b>Measured on %s.</b> Ranks: ",
            strcmp(devices, "GPUs") == 0 ? "" : " caution", devices);
    markup_field(report, "world", AS_TEXT, stream);
    const json_t *ranks = json_object_get(first, "ranks");
    const json_t *leader = json_array_get(ranks, 0);
    size_t beside = 0;
    for (size_t i = 0; i < json_array_size(ranks); i++)
        beside += strcmp(text_of(json_array_get(ranks, i), "host"), text_of(leader, "host")) == 0;
    if (beside > 1 && beside == json_array_size(ranks))
        fputs(", all under one host name", stream);
    if (*text_of(leader, "gpu") && strcmp(saved_device(leader), "cuda") == 0) {
        fputs(". Rank 0's GPU: ", stream);
        markup_text(text_of(leader, "gpu"), stream);
    }
    fputs(".</p>\n", stream);
}

/* A plot with nothing to show is left out silently. */
static void put_plots(const json_t *report, FILE *stream)
{
    static bool noted;
    struct error error;
    thorring_status status = plot_step_time(report, stream, &error);
    if (status == THORRING_OK || status == THORRING_INVALID_ARGUMENT)
        status = plot_busbw(report, stream, &error);
    if (status == THORRING_OK || status == THORRING_INVALID_ARGUMENT)
        return;
    fputs("<p class=\"key\">Plots are missing: ", stream);
    markup_text(error.message, stream);
    fputs(". <code>thorring render</code> can draw them later from the JSON report.</p>\n", stream);
    if (!noted)
        console_say("thorring: the page lacks plots: %s", error.message);
    noted = true;
}

thorring_status report_html(const json_t *report, FILE *stream, struct error *error)
{
    fprintf(stream, "%s<title>", HEAD);
    put_title(report, stream);
    fputs("</title>\n</head>\n<body>\n<h1>", stream);
    put_title(report, stream);
    fputs("</h1>\n", stream);
    put_devices(report, stream);
    page_verdict(report, stream);
    page_drills(report, stream);
    put_plots(report, stream);
    page_results(report, stream);
    page_details(report, stream);
    page_setup(report, stream);
    fputs("</body>\n</html>\n", stream);
    return ferror(stream) ? FAIL_ERRNO(error, "cannot write the page") : THORRING_OK;
}
