#include "weights/layouts.h"

const naming wan_autoencoder_naming = {.role = ROLE_VAE};
