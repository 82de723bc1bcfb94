// The encoders of the table in types.c, whose comments give the layouts. Private to this folder.
#pragma once

#include "weights/types.h"

type_encoder encode_f32, encode_f16, encode_bf16, encode_q8_0, encode_q4_0, encode_q4_1,
    encode_q5_0, encode_q5_1, encode_q2_k, encode_q3_k, encode_q4_k, encode_q5_k, encode_q6_k;
