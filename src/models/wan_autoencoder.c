#include "models/autoencoder.h"

const autoencoder wan_autoencoder = {.arch = ARCH_WAN_AUTOENCODER};
