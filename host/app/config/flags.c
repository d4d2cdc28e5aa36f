#include "app/config/flags.h"

enum { RUN = 1 << COMMAND_RUN, SWEEP = 1 << COMMAND_SWEEP, DRILL = 1 << COMMAND_DRILL };
enum { DOCTOR = 1 << COMMAND_DOCTOR, DEPLOY = 1 << COMMAND_DEPLOY };
enum { TRAIN = 1 << COMMAND_TRAIN, BENCHMARKS = RUN | SWEEP | DRILL };
enum { JOBS = BENCHMARKS | TRAIN, ALL = JOBS | DOCTOR | DEPLOY };

static const struct flag {
    unsigned commands;
    int key;
    const char *name; /* NULL for a heading */
    const char *argument;
    const char *help;
} FLAGS[] = {
    {ALL, .help = "Where the ranks run:"},
    {JOBS | DOCTOR, KEY_RANKS, "ranks", "N",
     "N ranks on this machine (5), or the first N of the hosts"},
    {ALL, KEY_HOSTFILE, "hostfile", "FILE",
     "over ssh; a line is [USER@]HOST [slots=N] [lanes=L] [spare]"},
    {ALL, KEY_HOSTS, "hosts", "A,B,...", "over ssh, one rank for each name"},
    {ALL, KEY_SSH, "ssh", "COMMAND", "use this in place of ssh"},
    {RUN | SWEEP | TRAIN, KEY_RENDEZVOUS, "rendezvous", "HOST:PORT",
     "be one rank of a job whose rank 0 listens there; needs THORRING_SECRET or "
     "THORRING_SECRET_FILE"},
    {RUN | SWEEP | TRAIN, KEY_RANK, "rank", "R", "this rank, if no scheduler says"},
    {RUN | SWEEP | TRAIN, KEY_WORLD, "world", "N", "how many ranks there are, likewise"},
    {BENCHMARKS, KEY_SUDO, "sudo", NULL,
     "allow what needs root on the hosts: tc, and tracing CUDA on a Jetson"},

    {JOBS | DOCTOR, .help = "The gradient:"},
    {JOBS | DOCTOR, KEY_SIZE, "size", "SIZE",
     "on each rank (256MiB); 14GB is decimal, 14GiB and 14G binary"},
    {SWEEP, KEY_SIZES, "sizes", "LIST", "several sizes"},
    {SWEEP, KEY_MIN_BYTES, "minbytes", "SIZE", "or from this size"},
    {SWEEP, KEY_MAX_BYTES, "maxbytes", "SIZE", "up to this one"},
    {SWEEP, KEY_FACTOR, "stepfactor", "N", "each N times the last (2)"},
    {JOBS, KEY_DTYPE, "dtype", "TYPE", "bf16 (default), f16, f32 or i32"},
    {BENCHMARKS, KEY_OP, "op", "OP", "sum (default), avg, min or max"},
    {BENCHMARKS, KEY_INPUT, "input", "PATH",
     "a safetensors file or index; {rank} stands for the rank"},
    {RUN, KEY_OUTPUT, "output", "PATH",
     "save the first engine's result; from rank 0 alone unless PATH has {rank}"},
    {RUN | DRILL, KEY_EXAMPLE, "example", NULL, "five integers a rank, printed before and after"},

    {JOBS | DOCTOR, .help = "How it is summed:"},
    {JOBS, KEY_ENGINE, "engine", "LIST",
     "of ring, direct, star, auto, nccl and nccl-tuned (the ring, and NCCL where it is usable)"},
    {JOBS, KEY_COMPRESS, "compress", "WHEN",
     "losslessly, on our engines: off (default), on or auto"},
    {JOBS | DOCTOR, KEY_DEVICE, "device", "DEVICE", "auto (default), cuda or cpu"},
    {JOBS, KEY_PATH, "path", "PATH", "to the GPU: auto (default), coherent, peer or staged"},
    {JOBS | DOCTOR, KEY_LANES, "lanes", "LIST",
     "auto (default), or interface names, globs and addresses; for a local job, their number"},
    {JOBS, KEY_SOCKETS, "sockets-per-lane", "N", "for the ring, from 1 to 8 (2)"},
    {JOBS, KEY_SEGMENT, "segment-size", "SIZE", "the largest piece that our engines send (1MiB)"},

    {JOBS, .help = "The settings of the nccl-tuned engine:"},
    {JOBS, KEY_NCCL_THREADS, "nccl-threads", "N", "socket threads for each connection (1)"},
    {JOBS, KEY_NCCL_SOCKETS, "nccl-sockets", "N", "sockets for each of those threads (2)"},
    {JOBS, KEY_NCCL_CHANNELS, "nccl-channels", "N", "channels (one for each lane, and at least 2)"},
    {JOBS, KEY_NCCL_BUFFER, "nccl-buffer", "SIZE", "each channel's buffer, a power of two (4MiB)"},

    {JOBS | DOCTOR, .help = "Measuring:"},
    {JOBS, KEY_LINK_RATE, "link-rate", "[RANK=]RATE",
     "cap each lane in each direction, such as 25gbit or 2=250mbit; may be repeated"},
    {SWEEP, KEY_LINK_RATES, "link-rates", "LIST", "several caps, such as 1gbit,10gbit,25gbit,off"},
    {JOBS, KEY_SHAPING, "shaping", "HOW", "auto (default), kernel, or pacing by our engines"},
    {RUN | SWEEP, KEY_LATE, "late", "RANK=TIME", "make a rank enter every step that much late"},
    {BENCHMARKS, KEY_STEPS, "steps", "N", "timed steps (3)"},
    {BENCHMARKS, KEY_WARMUP, "warmup", "N", "untimed steps before them (1)"},
    {JOBS | DOCTOR, KEY_JSON, "json", "FILE", "write the report there; - is standard output"},
    {RUN | SWEEP, KEY_CSV, "csv", "FILE", "the same, as a row for each result"},
    {BENCHMARKS, KEY_HTML, "html", "FILE", "the same, as a page with plots"},
    {JOBS, KEY_LABEL, "label", "TEXT", "a title for the report"},
    {RUN, KEY_NSYS, "nsys", "DIR", "capture each rank's timed steps with Nsight Systems, into DIR"},

    {TRAIN, .help = "Training:"},
    {TRAIN, KEY_STEPS, "steps", "N", "the step to end with, counting those of a checkpoint (100)"},
    {TRAIN, KEY_SEED, "seed", "N", "of the problem and its batches (1)"},
    {TRAIN, KEY_CHECKPOINT_DIR, "checkpoint-dir", "DIR",
     "on each host; {rank} stands for the rank"},
    {TRAIN, KEY_CHECKPOINT_EVERY, "checkpoint-every", "WHEN",
     "a number of steps, a time such as 10m, or auto (default): Young's interval"},
    {TRAIN, KEY_MTBF, "mtbf", "TIME", "one host's mean time between failures, for auto (30d)"},
    {TRAIN, KEY_ON_FAILURE, "on-failure", "WHAT",
     "restart (default) from the last checkpoint, or shrink to the survivors"},
    {TRAIN, KEY_MAX_RESTARTS, "max-restarts", "N", "before the job gives up (10)"},

    {RUN | DRILL | TRAIN, .help = "Faults:"},
    {RUN | DRILL | TRAIN, KEY_FAULT, "fault", "RANK:KIND@STEP[.EXCHANGES]",
     "such as 2:hang@1.2; the kinds are abort, kill, stop, hang, skip and cut; may be repeated"},
    {DRILL, KEY_FAULTS, "faults", "LIST", "the kinds to try (all)"},
    {DRILL, KEY_VICTIMS, "victims", "LIST", "the ranks to try, or all (0 and the middle one)"},
    {DRILL, KEY_NCCL_WAIT, "nccl-wait", "TIME",
     "how long one row leaves NCCL alone with a frozen rank (three timeouts); 70s outlasts the 60 "
     "s "
     "after which NCCL's RAS declares a rank dead"},

    {ALL, .help = "The longest waits:"},
    {JOBS | DOCTOR, KEY_TIMEOUT, "timeout", "TIME",
     "for a silent rank, or a step that moves no bytes (10s)"},
    {JOBS, KEY_ARRIVAL_TIMEOUT, "arrival-timeout", "TIME", "for a live rank to enter a step (10m)"},
    {JOBS, KEY_ABORT_TIMEOUT, "abort-timeout", "TIME", "for an abort to return (5s)"},
    {ALL, KEY_JOIN_TIMEOUT, "join-timeout", "TIME", "for all ranks at the start (60s)"},
};

const struct argp_option *flags_of(enum command command)
{
    static struct argp_option options[LENGTH(FLAGS) + 1];
    struct argp_option *next = options;
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++)
        if (flag->commands & 1U << command)
            *next++ =
                (struct argp_option){flag->name, flag->key, flag->argument, .doc = flag->help};
    *next = (struct argp_option){0};
    return options;
}

bool flag_applies(int key, enum command command)
{
    for (size_t i = 0; i < LENGTH(FLAGS); i++)
        if (FLAGS[i].key == key && FLAGS[i].commands & 1U << command)
            return true;
    return false;
}

const char *flag_name(int key)
{
    for (size_t i = 0; i < LENGTH(FLAGS); i++)
        if (FLAGS[i].key == key)
            return FLAGS[i].name;
    return NULL;
}
