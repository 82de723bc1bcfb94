// What a card can do, and the names under which --mask-features takes it away.
#pragma once

enum {
    CAN_HOPPER = 1 << 0,  // exactly sm_90: the *_hopper.cu files, with wgmma and tensor maps
    CAN_CLUSTER = 1 << 1, // sm_90 and later
    CAN_FP8 = 1 << 2,     // sm_89 and later
    CAN_CUBLAS = 1 << 3,
    // The rest say how programs run, and are nothing to a kernel.
    CAN_GRAPHS = 1 << 4,
    CAN_BRANCHES = 1 << 5,
    CAN_DEPENDENT_LAUNCH = 1 << 6,
    CAN_COPY_STREAM = 1 << 7,
    CAN_MAILBOX = 1 << 8,
    CAN_READ_EARLY = 1 << 9,
    CAN_KEEP_OPERANDS = 1 << 10,
    CAN_RUN_LONG = 1 << 11,
    CAN_CARVE_OUT = 1 << 12,
};

typedef struct {
    const char *name;
    unsigned features;
} feature_set;

static const feature_set cuda_features[] = {
    {"hopper", CAN_HOPPER},
    {"clusters", CAN_CLUSTER},
    {"fp8", CAN_FP8},
    {"cublas", CAN_CUBLAS},
    {"graphs", CAN_GRAPHS},
    {"branches", CAN_BRANCHES},
    {"dependent-launch", CAN_DEPENDENT_LAUNCH},
    {"transfer-queue", CAN_COPY_STREAM},
    {"mailbox", CAN_MAILBOX},
    {"early-read", CAN_READ_EARLY},
    {"kept-operands", CAN_KEEP_OPERANDS},
    {"long-segments", CAN_RUN_LONG},
    {"carve-out", CAN_CARVE_OUT},
};

// Each with what it leaves out.
static const feature_set cuda_tiers[] = {
    {"cublas", 0}, // only when asked for
    {"hopper", CAN_CUBLAS},
    {"ampere", CAN_CUBLAS | CAN_HOPPER | CAN_CLUSTER | CAN_FP8 | CAN_DEPENDENT_LAUNCH},
};
